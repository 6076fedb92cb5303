import * as z from 'zod';

const containers = z.array(z.object({ name: z.string(), restartPolicy: z.string().optional() })).default([]);
const state = z.object({
  running: z.object({}).optional(),
  terminated: z.object({ exitCode: z.number().optional() }).optional(),
});

/** Reads from a pod the names of the containers that have done their work. An init container runs again only in a new sandbox. */
export const completion = z
  .object({
    spec: z.object({ restartPolicy: z.string().optional(), containers, initContainers: containers }),
    status: z
      .object({
        containerStatuses: z.array(z.object({ name: z.string(), state: state.default({}) })).default([]),
      })
      .prefault({}),
  })
  .transform(({ spec, status: { containerStatuses } }) => {
    const isPastInit = containerStatuses.some(({ state: { running } }) => running);
    const inits = spec.initContainers.filter(({ restartPolicy }) => isPastInit && restartPolicy !== 'Always');
    const policies = new Map(spec.containers.map(({ name, restartPolicy }) => [name, restartPolicy]));
    const apps = containerStatuses.filter(({ name, state: { terminated } }) => {
      const policy = policies.get(name) ?? spec.restartPolicy;
      return terminated && (policy === 'Never' || (policy === 'OnFailure' && terminated.exitCode === 0));
    });
    return { completed: [...inits, ...apps].map(({ name }) => name) };
  });
export type Completion = z.infer<typeof completion>;

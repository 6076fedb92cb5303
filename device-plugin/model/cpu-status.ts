import * as z from 'zod';
import { hooksStatusSchema } from '../../shared/hooks/hooks-status.js';
import { LIMIT_STATES } from '../../shared/service/limit-state.js';

/** A pod that has CPU annotations or pins. Sets of CPUs and of NUMA nodes are in Linux's list syntax. */
const pod = z.object({
  namespace: z.string(),
  pod: z.string(),
  podUid: z.string(),
  state: z.enum(LIMIT_STATES),
  reason: z.string(),
  message: z.string(),
  pins: z.array(
    z.object({
      container: z.string(),
      cpus: z.string(),
      count: z.number(),
      numaNodes: z.string(),
      numaExclusive: z.boolean(),
    }),
  ),
});

const exclusive = z.object({
  reservedCpus: z.string(),
  /** What containers without a pin are kept to. */
  defaultCpus: z.string(),
  defaultCount: z.number(),
  /** Each with the CPUs that pods may use, and how many of them can still be pinned. */
  numaNodes: z.array(z.object({ id: z.number(), cpus: z.string(), freeCount: z.number() })),
  /** The containers that stay off the CPUs where they belong. */
  strays: z.array(
    z.object({ namespace: z.string(), pod: z.string(), container: z.string(), problem: z.string() }),
  ),
  hooks: hooksStatusSchema,
});

export const cpuStatus = z.object({
  policy: z.string(),
  pods: z.array(pod),
  /** Null while the policy is off. */
  exclusive: exclusive.nullable(),
});
export type CpuStatus = z.infer<typeof cpuStatus>;

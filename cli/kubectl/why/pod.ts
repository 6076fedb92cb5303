import * as z from 'zod';
import { strings } from '../../../shared/kube/pod.js';
import type { PodDetail } from '../../../shared/live-usage/answers.js';
import { resourcesSpec } from '../pod-resources.js';
import type { PastEvent } from './events.js';

export const conditions = z
  .array(
    z.object({
      type: z.string(),
      status: z.string(),
      reason: z.string().default(''),
      message: z.string().default(''),
    }),
  )
  .default([]);

const said = z.object({ reason: z.string().default(''), message: z.string().default('') });
const terminated = said.extend({ exitCode: z.number() }).optional();

const containerStatuses = z
  .array(
    z.object({
      name: z.string(),
      state: z.object({ waiting: said.optional(), terminated }).prefault({}),
      lastState: z.object({ terminated }).prefault({}),
    }),
  )
  .default([]);

const claimNames = z
  .array(
    z.object({
      name: z.string(),
      resourceClaimName: z.string().optional(),
      resourceClaimTemplateName: z.string().optional(),
    }),
  )
  .default([]);

/** The fields that `why` reads itself. The agents' parsers get the pod as it came. */
export const podSchema = z.object({
  metadata: z.object({
    namespace: z.string(),
    name: z.string(),
    uid: z.string(),
    annotations: strings,
    labels: strings,
    deletionTimestamp: z.string().nullish(),
    ownerReferences: z
      .array(z.object({ kind: z.string(), uid: z.string(), controller: z.boolean().optional() }))
      .default([]),
  }),
  spec: resourcesSpec.extend({
    nodeName: z.string().default(''),
    schedulerName: z.string().default('default-scheduler'),
    schedulingGates: z.array(z.object({ name: z.string() })).default([]),
    resourceClaims: claimNames,
  }),
  status: said
    .extend({
      phase: z.string().default('Pending'),
      startTime: z.string().nullish(),
      nominatedNodeName: z.string().optional(),
      conditions,
      containerStatuses,
      initContainerStatuses: containerStatuses,
      resourceClaimStatuses: claimNames,
    })
    .prefault({}),
});
export type WhyPod = z.infer<typeof podSchema>;

/** What could be read about a pod, with the user's rights. */
export interface PodFacts {
  pod: WhyPod;
  /** As the API server gave it. */
  object: unknown;
  events: PastEvent[];
  /** From the monitor, or with no live figures from the NodeReport. */
  detail: PodDetail | undefined;
}

/** The containers that are not running for a reason of their own, and not because others come first. */
export function stuckContainers({ status }: WhyPod): { name: string; reason: string; message: string }[] {
  return [...status.initContainerStatuses, ...status.containerStatuses].flatMap(
    ({ name, state: { waiting } }) =>
      waiting && !['PodInitializing', 'ContainerCreating'].includes(waiting.reason)
        ? { name, ...waiting }
        : [],
  );
}

export function isWaiting(pod: WhyPod): boolean {
  return (
    pod.status.phase === 'Pending' || (pod.status.phase === 'Running' && stuckContainers(pod).length > 0)
  );
}

import * as z from 'zod';
import type { CheckpointFormat } from '../../shared/checkpoint/index.js';
import { grant, role } from '../../shared/gpu/grant.js';
import { token } from '../kubelet/token.js';

const placedContainer = z.object({ name: z.string(), role, token, gpus: z.array(grant).min(1) });
export type PlacedContainer = z.infer<typeof placedContainer>;

export const placedPod = z.object({
  uid: z.string(),
  namespace: z.string(),
  name: z.string(),
  /** In the order in which they start. */
  containers: z.array(placedContainer),
});
export type PlacedPod = z.infer<typeof placedPod>;

const placements = z.object({ pods: z.array(placedPod) });
export type Placements = z.infer<typeof placements>;

/** The state file. A change that an older file would fail needs a new version and a migration. */
export const PLACEMENTS_FORMAT: CheckpointFormat<Placements> = {
  kind: 'gpu-placements',
  version: 1,
  schema: placements,
  fresh: () => ({ pods: [] }),
};

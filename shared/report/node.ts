import * as z from 'zod';
import { PROFILES } from '../gpu/profile.js';
import { recordOf } from '../service/collection-schemas.js';
import { amounts, quantity } from './node-report.js';

const CORES = Object.values(PROFILES).map(({ resourceNames }) => resourceNames.core);

/** The fields of a Node that its report is built from and checked against. */
export const nodeSchema = z
  .object({
    metadata: z.object({ name: z.string(), uid: z.string() }),
    status: z
      .object({ capacity: amounts.prefault({}), allocatable: recordOf(quantity).default({}) })
      .prefault({}),
  })
  .transform(({ metadata, status: { capacity, allocatable } }) => ({
    ...metadata,
    capacity,
    allocatable: { cpu: allocatable.cpu ?? 0n, memory: allocatable.memory ?? 0n },
    /** The GPU core resources of which it has some allocatable. */
    coreResources: CORES.filter((name) => (allocatable[name] ?? 0n) > 0n),
  }));
export type Node = z.infer<typeof nodeSchema>;

import type { Peer } from '../../shared/gpu/connection.js';
import type { Restriction } from '../../shared/gpu/restriction.js';

/** A GPU that the agent manages. */
export interface Device {
  readonly uuid: string;
  /** As NVML counts them. */
  readonly index: number;
  /** The N of /dev/nvidiaN. */
  readonly minor: number;
  readonly model: string;
  readonly busId: string;
  /** What pods may have, or 0 if it reports no size. */
  readonly memoryBytes: number;
  /** What the driver and --headroom keep besides. */
  readonly reservedBytes: number;
  readonly numaNode: number | undefined;
  /** Its links to other GPUs, by their UUIDs. */
  readonly peers: ReadonlyMap<string, Peer>;
  /** Why it cannot be shared, or given at all, although it is healthy. */
  readonly restriction?: Restriction | undefined;
  /** Why it is unhealthy. */
  readonly fault: string | undefined;
}

import type { Peer } from '../../shared/gpu/connection.js';
import type { Restriction } from '../../shared/gpu/restriction.js';

export interface Cordon {
  /** Whether its pods are to be evicted. */
  readonly draining: boolean;
  /** Whether it has neither an allocation nor a process. */
  readonly empty: boolean;
  /** Whether the agent has closed it, so that it can be reset. */
  readonly released: boolean;
}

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
  /** Why it cannot be reached: the driver no longer lists it, calls it lost, or is not there. It then has a fault. */
  readonly absence?: 'gone' | 'lost' | 'no-driver' | undefined;
  /** Present while the node's annotations keep it out of service. It then has a restriction. */
  readonly cordon?: Cordon | undefined;
}

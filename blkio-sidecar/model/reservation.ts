import type { IoKey } from '../../shared/cgroup/index.js';
import type { Condition } from './condition.js';

/** What one disk can do. */
export type DiskCapacity = Partial<Record<IoKey, bigint>>;

/** What one volume is to get of one key, however busy its disk is. */
export interface ReservationRequest {
  volume: string;
  key: IoKey;
  value: bigint;
  /** The volume's whole devices, as `major:minor`. One of device-mapper is not yet followed to its disks. */
  devices: readonly string[];
  /** From the `disk-KEY` annotations of the volume's class. */
  capacity: DiskCapacity;
}

export interface ReservationResult {
  volume: string;
  key: IoKey;
  /** The physical disks, as `major:minor`. */
  disks: string[];
  /** What is in the kernel: with a condition 0, or the old value while a raise has no room. */
  held: bigint;
  /** Absent if the reservation was read back from the kernel. */
  condition?: Condition;
}

export interface ReservingPod {
  uid: string;
  /** The folder of the pod's own cgroup. */
  cgroup: string;
  requests: readonly ReservationRequest[];
  /** Volumes whose reservation or device is unknown for now. What they hold stays. */
  unresolved: readonly string[];
}

/** The node's reservations. They belong to disks, so one pod's can change another's result. */
export interface Reservations {
  /** Replaces the pod's requests, and gives a result for each. It is cheap for a pod that has none and had none. */
  reconcile(pod: ReservingPod): Promise<ReservationResult[]>;
  /** The pod has ended or is gone. */
  forget(uid: string): void;
  /** The pods that hold a reservation, those from before a restart included. */
  podUids(): string[];
  /** `listener` is called when a pod's results change for another reason than its own `reconcile`. */
  onChange(listener: (uid: string) => void): void;
}

import type { VolumePolicy } from '../policy/pod-policy.js';
import type { ThrottleTargets } from '../targets/pod-cgroups.js';
import type { StoragePod } from '../targets/storage-pod.js';
import type { VolumeDevices } from '../targets/volume-devices.js';

export type FoundVolume = VolumePolicy &
  VolumeDevices & {
    /** Devices that may have its limits from an earlier pass. */
    formerDevices: string[];
  };

/** What a pass has found out about one pod. `volumes` and `targets` are empty if no control concerns it. */
export interface ObservedPod {
  pod: StoragePod;
  volumes: readonly FoundVolume[];
  targets: ThrottleTargets;
}

/** One of the kernel's ways to control IO. */
export interface IoControl<Outcome> {
  /** Whether the policy asks anything of it, or it holds something of the pod's from before. */
  concerns(podUid: string, volumes: readonly VolumePolicy[]): boolean;
  /** Merges what the pod's volumes ask of each device, writes what differs, and reports what was read back. */
  apply(observed: ObservedPod): Outcome | Promise<Outcome>;
  /** The pod has ended or is gone. */
  forget(podUid: string): void;
  /** Waits for the writes that are under way, and leaves the kernel as it is. */
  stop(): Promise<void>;
}

import type { IoKey } from '../../shared/cgroup/index.js';

export interface Rule {
  /** `undefined` lifts a limit that we own. */
  value: bigint | undefined;
  /** The volume whose limit this is. A share of a budget has none. */
  volume?: string;
}

/** The limits that a pod should have, by device and key. Any other limit in its cgroups is left alone. */
export type DevicePlan = Map<string, Map<IoKey, Rule>>;

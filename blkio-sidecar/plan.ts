import type { IoKey } from '../shared/cgroup/index.js';
import { type Condition, pending } from './model/condition.js';
import type { DevicePlan, Rule } from './model/device-plan.js';
import type { Decision } from './policy/limits.js';

/** A volume whose devices are known. */
export interface ResolvedVolume {
  name: string;
  devices: readonly string[];
  decisions: readonly Decision[];
  /** Keys that we may have written for it earlier. */
  owned: readonly IoKey[];
  /** Its devices on the previous pass. Empty after a restart. */
  formerDevices: readonly string[];
}

/** The kernel has one rule for each device and key, so where volumes share a device the strictest wins. */
export function planDevices(volumes: readonly ResolvedVolume[]): DevicePlan {
  const plan: DevicePlan = new Map();
  const merge = (device: string, key: IoKey, rule: Rule): void => {
    const rules = plan.get(device) ?? new Map<IoKey, Rule>();
    const known = rules.get(key)?.value;
    if (known === undefined || (rule.value !== undefined && rule.value < known)) rules.set(key, rule);
    plan.set(device, rules);
  };
  for (const { name, devices, decisions, owned, formerDevices } of volumes) {
    for (const device of [...devices, ...formerDevices]) {
      for (const key of owned) merge(device, key, { value: undefined, volume: name });
    }
    for (const device of devices) {
      for (const { key, value } of decisions)
        if (value !== 'unlimited') merge(device, key, { value, volume: name });
    }
  }
  return plan;
}

/**
 * An unresolved volume, which owns a limit but whose device is unknown for now, may be on any device. This changes
 * `plan` so that it loosens none of those keys, and returns a pending condition for each device concerned.
 */
export function deferLoosening(
  plan: DevicePlan,
  unresolved: readonly { volume: string; key: IoKey }[],
  actualOn: (device: string, key: IoKey) => bigint | 'unlimited' | undefined,
): [string, Condition][] {
  const waiting: [string, Condition][] = [];
  for (const [device, rules] of plan) {
    for (const { volume, key } of unresolved) {
      const [rule, value] = [rules.get(key), actualOn(device, key)];
      if (!rule || typeof value !== 'bigint' || (rule.value !== undefined && rule.value <= value)) continue;
      rules.set(key, { value, volume });
      const why = `its ${key} is not loosened while "${volume}", which may share its device, is pending`;
      waiting.push([device, pending('SharerUnknown', why)]);
    }
  }
  return waiting;
}

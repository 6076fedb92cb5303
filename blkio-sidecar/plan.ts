import type { IoKey } from '../shared/cgroup/index.js';
import { type Obstacle, pending } from './model/condition.js';
import type { Decision } from './policy/precedence.js';

export interface PlacedVolume {
  name: string;
  devices: readonly string[];
  decisions: readonly Decision[];
  /** Keys that we may have written for it earlier. */
  owned: readonly IoKey[];
  /** Where it was on the last pass, if that was in this process's life. */
  formerDevices: readonly string[];
}

export interface Rule {
  /** `undefined` lifts a limit that we own. */
  value: bigint | undefined;
  /** The volume whose limit this is. A share of a budget has none. */
  volume?: string;
}

/** By device and key. What is not here is not ours, and is left alone. */
export type DevicePlan = Map<string, Map<IoKey, Rule>>;

/** The kernel has one rule for each device and key, so where volumes share a device the strictest wins. */
export function planDevices(volumes: readonly PlacedVolume[]): DevicePlan {
  const plan: DevicePlan = new Map();
  const offer = (device: string, key: IoKey, rule: Rule): void => {
    const rules = plan.get(device) ?? new Map<IoKey, Rule>();
    const held = rules.get(key)?.value;
    if (held === undefined || (rule.value !== undefined && rule.value < held)) rules.set(key, rule);
    plan.set(device, rules);
  };
  for (const { name, devices, decisions, owned, formerDevices } of volumes) {
    for (const device of [...devices, ...formerDevices]) {
      for (const key of owned) offer(device, key, { value: undefined, volume: name });
    }
    for (const device of devices) {
      for (const { key, value } of decisions)
        if (value !== 'unlimited') offer(device, key, { value, volume: name });
    }
  }
  return plan;
}

/**
 * A volume that owns a limit, and whose device is not known just now, may share any device. So this takes from
 * `plan` whatever would loosen such a key, and gives the devices that must wait.
 */
export function holdBack(
  plan: DevicePlan,
  unplaced: readonly { volume: string; key: IoKey }[],
  heldOn: (device: string, key: IoKey) => bigint | 'unlimited' | undefined,
): [string, Obstacle][] {
  const waiting: [string, Obstacle][] = [];
  for (const [device, rules] of plan) {
    for (const { volume, key } of unplaced) {
      const [rule, value] = [rules.get(key), heldOn(device, key)];
      if (!rule || typeof value !== 'bigint' || (rule.value !== undefined && rule.value <= value)) continue;
      rules.set(key, { value, volume });
      const why = `its ${key} is not loosened while "${volume}", which may share its device, is pending`;
      waiting.push([device, pending('SharerUnknown', why)]);
    }
  }
  return waiting;
}

import { type IoUsage, NO_IO } from '../../shared/cgroup/io-usage.js';
import type { DeviceStack } from '../targets/device-stack.js';
import { bytesOf, combined, minus, operationsOf, plus } from './io-counts.js';

/** By `major:minor`. */
export type UsageByDevice = ReadonlyMap<string, IoUsage>;

/** More than this is not on its way down, but was charged to a kernel thread there or went to another disk. */
const MAX_IN_FLIGHT: IoUsage = { readBytes: 2 ** 26, writeBytes: 2 ** 26, reads: 1024, writes: 1024 };

/**
 * One pod's IO, in counters that never fall: on v1 a container's counts vanish with it. The kernel counts a request
 * again on each device that it passes. Here it counts only on the device that the pod sent it to.
 */
export class UsageMeter {
  #totals: UsageByDevice = new Map();
  /** By cgroup folder. */
  #last: ReadonlyMap<string, UsageByDevice> = new Map();
  /** What was counted on devices above each, and has not shown on it yet. */
  readonly #inFlight = new Map<string, IoUsage>();

  /**
   * Takes the kernel's counts by cgroup folder, and gives the totals. Devices keep their order, and new ones
   * follow, the busiest first. Calls must not overlap.
   */
  async update(counts: ReadonlyMap<string, UsageByDevice>, stack: DeviceStack): Promise<UsageByDevice> {
    const grown = new Map<string, IoUsage>();
    for (const [dir, devices] of counts) {
      for (const [device, usage] of devices) {
        const growth = minus(usage, this.#last.get(dir)?.get(device) ?? NO_IO);
        if (bytesOf(growth) + operationsOf(growth) > 0)
          grown.set(device, plus(grown.get(device) ?? NO_IO, growth));
      }
    }
    const sent = await this.#withoutRepeats(grown, stack);
    if (counts.size > 0) this.#last = counts;

    const totals = new Map(this.#totals);
    for (const [device, usage] of sent.sort(([, a], [, b]) => bytesOf(b) - bytesOf(a)))
      totals.set(device, plus(totals.get(device) ?? NO_IO, usage));
    return (this.#totals = totals);
  }

  async #withoutRepeats(grown: UsageByDevice, stack: DeviceStack): Promise<[string, IoUsage][]> {
    const layers = [];
    for (const [device, growth] of grown) layers.push({ device, growth, below: await stack.below(device) });
    // A device has more below it than any of those has.
    layers.sort((a, b) => b.below.length - a.below.length);

    const sent: [string, IoUsage][] = [];
    for (const { device, growth, below } of layers) {
      const repeated = this.#inFlight.get(device) ?? NO_IO;
      this.#inFlight.set(device, minus(repeated, growth));
      const own = minus(growth, repeated);
      // A lower device counts each piece of a request that was split, and each flush.
      if (repeated.reads > 0 && own.readBytes === 0) own.reads = 0;
      if (repeated.writes > 0 && own.writeBytes === 0) own.writes = 0;
      if (bytesOf(own) + operationsOf(own) > 0) sent.push([device, own]);
      for (const lower of below) this.#inFlight.set(lower, plus(this.#inFlight.get(lower) ?? NO_IO, own));
    }
    for (const [device, usage] of this.#inFlight)
      this.#inFlight.set(device, combined(usage, MAX_IN_FLIGHT, Math.min));
    return sent;
  }
}

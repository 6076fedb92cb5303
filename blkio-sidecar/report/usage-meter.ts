import { type Cgroup, type CgroupFs, type IoUsage, readIoUsage } from '../../shared/cgroup/index.js';
import { ignoring } from '../../shared/service/index.js';

const COUNTERS = ['readBytes', 'writeBytes', 'reads', 'writes'] as const;

/** One pod's IO by device. On v1 a container's counts vanish with it, and a counter must not go down. */
export class UsageMeter {
  readonly #totals = new Map<string, IoUsage>();
  #last = new Map<string, Map<string, IoUsage>>();

  /** Calls must not overlap. */
  async read(fs: CgroupFs, cgroups: readonly Cgroup[]): Promise<ReadonlyMap<string, IoUsage>> {
    const now = new Map<string, Map<string, IoUsage>>();
    for (const cgroup of cgroups) {
      const usage = await readIoUsage(fs, cgroup).catch(ignoring('not-found'));
      if (usage) now.set(cgroup.dir, usage);
    }
    for (const [dir, devices] of now) {
      for (const [device, usage] of devices) {
        const total = this.#totals.get(device) ?? { readBytes: 0, writeBytes: 0, reads: 0, writes: 0 };
        const last = this.#last.get(dir)?.get(device);
        for (const counter of COUNTERS)
          total[counter] += Math.max(0, usage[counter] - (last?.[counter] ?? 0));
        this.#totals.set(device, total);
      }
    }
    if (now.size > 0) this.#last = now;
    return this.#totals;
  }
}

import { type Cgroup, type CgroupFs, writeIoLimits } from '../../shared/cgroup/index.js';
import { readDeviceCounts } from '../../shared/cgroup/device-counts.js';
import { codeOf, ignoring, type Logger, messageOf } from '../../shared/service/index.js';
import { DeviceStack } from '../targets/device-stack.js';
import { devicesOfFolder, type Roots } from '../targets/folder-devices.js';

interface V1CountingDependencies extends Roots {
  fs: CgroupFs;
  log: Logger;
  /** Folders of the node itself. No rule is written for the devices under them. */
  nodeFolders: () => Promise<string[]>;
}

/**
 * From Linux 6.10 on, cgroup v1 counts nothing on a device until some rule has been written for it. "No limit" is
 * such a rule, and leaves no line behind. On a pod's own cgroup it cannot replace a limit, as those have no effect there.
 */
export class V1Counting {
  readonly #deps: V1CountingDependencies;
  /** Each device and cgroup that has had its one try. */
  #tried = new Set<string>();
  #isBusy = false;

  constructor(deps: V1CountingDependencies) {
    this.#deps = deps;
  }

  /** `volumes` has a pod's cgroup for each device. It never rejects. The kernel first waits for the device's requests. */
  async start(volumes: ReadonlyMap<string, Cgroup>): Promise<void> {
    if (this.#isBusy) return;
    this.#isBusy = true;
    const tries = [...volumes].map(([device, cgroup]) => ({ device, cgroup, id: `${device} ${cgroup.dir}` }));
    const fresh = tries.filter(({ id }) => !this.#tried.has(id));
    this.#tried = new Set(tries.map(({ id }) => id));
    let ofNode: string[] | undefined;
    for (const { device, cgroup } of fresh) {
      try {
        if (await this.#isCounted(device, cgroup)) continue;
        if ((ofNode ??= await this.#devicesOfNode()).includes(device)) continue;
        await writeIoLimits(this.#deps.fs, cgroup, device, new Map([['read-bps', undefined]]));
      } catch (error) {
        if (codeOf(error) !== 'not-found')
          this.#deps.log.warn({ device, reason: messageOf(error) }, 'cannot make the kernel count IO');
      }
    }
    this.#isBusy = false;
  }

  async #isCounted(device: string, { hierarchy }: Cgroup): Promise<boolean> {
    const counts = await readDeviceCounts(this.#deps.fs, hierarchy.mountPoint, 'blkio.throttle.io_serviced');
    return counts.some((count) => count.device === device);
  }

  async #devicesOfNode(): Promise<string[]> {
    const stack = new DeviceStack(this.#deps.sysRoot);
    const devices: string[] = [];
    for (const folder of await this.#deps.nodeFolders())
      for (const top of (await devicesOfFolder(folder, this.#deps).catch(ignoring('unsupported'))) ?? [])
        devices.push(top, ...(await stack.below(top)));
    return devices;
  }
}

import { basename } from 'node:path';
import { eventually } from '../eventually.ts';
import { Qmp } from './qmp.ts';

// Each virtio disk takes 16 minors, so the seventeenth, counting the root disk, is the first above 255.
export const SPARE_DISKS = [...'bcdefghijklmnopq'].map((letter) => `/dev/vd${letter}`);
export const SPARE_DISK_BYTES = 2 ** 30;

/** The VM runs no udev, so LVM must make its own device nodes. */
const WITHOUT_UDEV = ['--config', 'activation { udev_sync = 0 udev_rules = 0 }'];

/** QEMU's names for a disk's rates, where 0 is no limit. */
const NO_RATES = { iops: 0, iops_rd: 0, iops_wr: 0, bps: 0, bps_rd: 0, bps_wr: 0 };

/** Gives each of a disk's parts a `release` that calls `releaseAll` once no part is in use. */
function sharingRelease(parts, releaseAll) {
  const inUse = new Set(parts);
  return parts.map((part) => ({
    ...part,
    async release() {
      if (inUse.delete(part) && inUse.size === 0) await releaseAll();
    },
  }));
}

/** Makes block devices of several kinds on the VM's spare disks. */
export class SpareDisks {
  #vm;
  #qmp;
  #free = new Set(SPARE_DISKS);

  constructor(vm) {
    this.#vm = vm;
    this.#qmp = new Qmp(vm.paths);
  }

  async #numberOf(path) {
    return (await this.#vm.run(['stat', '-L', '-c', '%Hr:%Lr', path])).trim();
  }

  /** kubelet unstages a volume some time after its pod has gone, and until then the device is busy. */
  #onceUnused(takeExclusively) {
    return eventually(takeExclusively, this.#vm.patience);
  }

  async #take(path) {
    if (!this.#free.delete(path)) throw new Error('the VM has no such disk to spare: release a volume first');
    const device = await this.#numberOf(path);
    const holdTo = (rates) =>
      this.#qmp.execute('block_set_io_throttle', { device: basename(path), ...NO_RATES, ...rates });
    let released;
    const release = async () => {
      await holdTo({});
      await this.#onceUnused(() => this.#vm.run(['wipefs', '--all', path]));
      await this.#vm.run(['blkdiscard', path]);
      this.#free.add(path);
    };
    return { path, device, disks: [device], holdTo, release: () => (released ??= release()) };
  }

  whole() {
    return this.#take(SPARE_DISKS.slice(0, -1).find((path) => this.#free.has(path)));
  }

  highMinor() {
    return this.#take(SPARE_DISKS.at(-1));
  }

  async #partsOf(disk, paths, releaseAll) {
    const part = async (path) => ({ ...disk, path, device: await this.#numberOf(path) });
    return sharingRelease(await Promise.all(paths.map(part)), releaseAll);
  }

  /** `count` equal partitions of one disk. */
  async partitions(count) {
    const disk = await this.whole();
    const mib = Math.floor(SPARE_DISK_BYTES / 2 ** 20 / count) - 2;
    await this.#vm.run(['sfdisk', '--quiet', disk.path], {
      input: `label: gpt\n${`,${mib}MiB\n`.repeat(count)}`,
    });
    const paths = Array.from({ length: count }, (_, i) => `${disk.path}${i + 1}`);
    return this.#partsOf(disk, paths, disk.release);
  }

  /** `count` equal logical volumes on one disk. */
  async logicalVolumes(count) {
    const disk = await this.whole();
    const group = `group_${basename(disk.path)}`;
    const lvm = (command, ...args) =>
      this.#vm.run([command, ...WITHOUT_UDEV, '--devices', disk.path, '--yes', ...args]);
    await lvm('vgcreate', group, disk.path);
    const names = Array.from({ length: count }, (_, i) => `volume${i}`);
    for (const name of names)
      await lvm('lvcreate', `--name=${name}`, `--extents=${Math.floor(100 / count)}%VG`, group);
    const paths = names.map((name) => `/dev/mapper/${group}-${name}`);
    return this.#partsOf(disk, paths, async () => {
      await this.#onceUnused(() => lvm('vgremove', group));
      await disk.release();
    });
  }

  async partition() {
    return (await this.partitions(1))[0];
  }

  async lvm() {
    return (await this.logicalVolumes(1))[0];
  }

  /** Two whole disks, for a filesystem that can span them. */
  async pair() {
    const members = [await this.whole(), await this.whole()];
    return {
      ...members[0],
      paths: members.map(({ path }) => path),
      disks: members.map(({ device }) => device),
      holdTo: (rates) => Promise.all(members.map((member) => member.holdTo(rates))),
      release: () => Promise.all(members.map((member) => member.release())),
    };
  }
}

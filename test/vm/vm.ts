import { existsSync } from 'node:fs';
import { run } from '../lab/command.ts';
import { Lab } from '../lab/lab.ts';
import { SpareDisks } from './disks.ts';
import { Guest } from './guest.ts';
import { settingsFile } from './settings.ts';
import { journalOf } from './unit.ts';

export { BUSYBOX_IMAGE, CSI_DRIVER, FIO_IMAGE } from '../lab/lab.ts';

const KINDS = {
  disk: 'whole',
  'high-minor': 'highMinor',
  partition: 'partition',
  lvm: 'lvm',
  'two-disks': 'pair',
};
const SPLITS = { partition: 'partitions', lvm: 'logicalVolumes' };

/**
 * A `Lab` whose node is the VM: `run`, `ration`, `startAgent`, the CSI driver and the volumes are all in the
 * guest, while the test and the control plane stay outside.
 */
export class Vm extends Lab {
  patience = this.machine.patience;
  #spare = new SpareDisks(this);

  constructor(paths) {
    if (!existsSync(settingsFile(paths))) throw new Error('this lab has no VM: use `npm run test:vm`');
    super(paths, new Guest(paths));
    for (const daemon of [this.kubelet, this.containerd]) daemon.log = () => journalOf(this, daemon.name);
  }

  /** The test reads the agent's metrics from outside its node. */
  startAgent(part, args, { env, ...options } = {}) {
    return super.startAgent(part, args, { ...options, env: { RATION_METRICS_ACCESS: 'any', ...env } });
  }

  /** The text of a file in the guest. */
  read(path) {
    return this.run(['cat', path]);
  }

  /** Copies a small file or folder to the same absolute path in the guest. */
  async upload(path) {
    const input = await run(['sh', '-c', 'tar -czPf - "$0" | base64', path]);
    await this.run(['sh', '-c', 'base64 -d | busybox gunzip | tar -xPf -'], { input });
  }

  /**
   * As in the lab, but always about 1 GiB, and `fs` may be `ext4`, `xfs` or `btrfs`. Volumes take these
   * options too. `on` is `disk`, `high-minor` (a disk with a minor above 255; there is one), `partition`,
   * `lvm`, or `two-disks` (btrfs only). `device` is the number of what gets mounted, and `disks` lists those
   * of the whole disks under it.
   *
   * `holdTo(rates)` has QEMU hold the whole disk to fixed rates, as a cloud volume is held, and `holdTo({})`
   * frees it. `iops` and `bps` count reads and writes together, as io.cost does. In their place, `iops_rd`,
   * `iops_wr`, `bps_rd` and `bps_wr` count them apart. After a pause, a tenth of a second's worth passes at once.
   */
  async disk({ on = 'disk', fs = 'ext4', block = false } = {}) {
    if (!KINDS[on]) throw new Error(`"${on}" is not one of ${Object.keys(KINDS).join(', ')}`);
    if (on === 'two-disks' && (block || fs !== 'btrfs')) throw new Error('only btrfs spans two disks');
    const disk = await this.#spare[KINDS[on]]();
    return block ? disk : this.format(disk, fs);
  }

  /**
   * Two halves of one disk, each as `disk` gives it, with a filesystem of its own. `on` is `partition` or `lvm`.
   * The disk is free again once both are released.
   */
  async splitDisk({ on = 'partition', fs = 'ext4' } = {}) {
    if (!SPLITS[on]) throw new Error(`"${on}" is not one of ${Object.keys(SPLITS).join(', ')}`);
    return Promise.all((await this.#spare[SPLITS[on]](2)).map((half) => this.format(half, fs)));
  }
}

import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { podSlice } from '../../vm/pod-slice.ts';
import { FIO_IMAGE } from '../../vm/vm.ts';
import { shellIn } from './container.ts';
import { ratesOn } from './counters.ts';
import { capacityOf, KEYS } from './disk.ts';
import { RAMP_SECONDS, READ_FILE } from './loads.ts';
import { POSTGRESQL_CONTAINER } from './postgresql.ts';

const twice = (disk) => [disk, disk];
/** Ways to put the two pods' volumes on one disk. */
const LAYOUTS = {
  'own-ext4': (vm) => vm.splitDisk({ on: 'lvm' }),
  'shared-ext4': async (vm) => twice(await vm.disk()),
  'shared-xfs': async (vm) => twice(await vm.disk({ fs: 'xfs' })),
};

const folderOf = (layout) => `/mnt/${layout}`;

/** The sidecar, a protected pod and its neighbour. Each pod has a volume for each layout, on that layout's disk. */
export class Testbed {
  static async start(vm, cases) {
    const sidecar = await vm.startAgent('blkio', ['--min-iops=10']);
    const storageClass = await vm.storageClass();
    const volumes = [{}, {}];
    for (const layout of new Set(cases.map((each) => each.layout)))
      for (const [i, disk] of (await LAYOUTS[layout](vm)).entries())
        volumes[i][layout] = await vm.csiVolume({ disk, storageClass });
    await sidecar.ready();

    // One is Burstable and one BestEffort, so that their cgroups meet only two levels up.
    const containers = [{ image: FIO_IMAGE, resources: { requests: { cpu: '500m' } } }, POSTGRESQL_CONTAINER];
    const [protectedPod, neighbour] = await Promise.all([
      vm.startPod({ name: 'protected', volumes: volumes[0], containers }),
      vm.startPod({ name: 'neighbour', volumes: volumes[1], image: FIO_IMAGE }),
    ]);
    const shells = {
      fio: await shellIn(vm, protectedPod, 'main'),
      postgresql: await shellIn(vm, protectedPod, POSTGRESQL_CONTAINER.name),
      neighbour: await shellIn(vm, neighbour, 'main'),
    };
    const testbed = Object.assign(new Testbed(), {
      vm,
      storageClass,
      protectedPod,
      neighbour,
      volumes,
      shells,
    });
    const fill = `for dir in /mnt/*; do
      chmod 777 $dir; dd if=/dev/zero of=$dir/${READ_FILE.name} bs=1M count=${READ_FILE.mib} oflag=direct
    done`;
    await Promise.all([shells.fio(fill), shells.neighbour(fill)]);
    for (const { load, layout } of cases) await load?.setUp?.(testbed, folderOf(layout));
    await vm.run(['sync']);
    return testbed;
  }

  /**
   * Runs `load` beside `noise`, either of which may be absent. `ceiling` is `{ KEY: value }` for the neighbour, and
   * `reserved` the same for the protected pod. Gives the load's result with that of `ratesOn`.
   */
  async measure({ layout, disk, load, noise, seconds, ceiling, reserved, rates = disk }) {
    const { vm } = this;
    const volume = this.volumes[0][layout];
    const cgroup = podSlice(this.protectedPod).dir;
    const capacity = KEYS.flatMap((key) =>
      ['disk', 'max-reserved'].map((prefix) => [
        `kube-ration.io/${prefix}-${key}`,
        `${capacityOf(disk, key)}`,
      ]),
    );
    await vm.annotate(this.storageClass, Object.fromEntries(capacity));
    await load?.beforeEach?.(this);
    const undo = [
      ceiling && (await this.#limit(layout, ceiling)),
      reserved && (await this.#reserve(layout, reserved)),
    ];
    await volume.holdTo(rates);
    const stopNoise = noise && (await this.#startNoise(layout, noise));

    // The count ends a second before the load does.
    const window = { cgroup, awaits: Boolean(load), ramp: RAMP_SECONDS, seconds: seconds - 1 };
    const [counted, result] = await Promise.all([
      ratesOn(vm, volume.disks[0], window),
      load?.run(this, folderOf(layout), seconds),
    ]);

    await volume.holdTo({});
    for (const step of undo) await step?.();
    await stopNoise?.();
    return { ...result, ...counted };
  }

  /** Gives the function that stops it, once it has reached the disk. */
  async #startNoise(layout, { script }) {
    const shell = this.shells.neighbour;
    const group = (
      await shell(`cd ${folderOf(layout)}; setsid sh -c "$0" >/dev/null 2>&1 & echo $!`, script)
    ).trim();
    await ratesOn(this.vm, this.volumes[1][layout].disks[0], {
      cgroup: podSlice(this.neighbour).dir,
      awaits: true,
    });
    // The noise has failed if there is nothing to kill.
    return () => shell(`kill -KILL -${group}; sleep 0.5; sync`);
  }

  #limit(layout, limits) {
    const { device } = this.volumes[1][layout];
    const inForce = async () => this.#hasLine(`${podSlice(this.neighbour).dir}/io.max`, `${device} `);
    return this.#annotate(this.neighbour, `${layout}.kube-ration.io/`, limits, inForce);
  }

  #reserve(layout, rates) {
    const [disk] = this.volumes[0][layout].disks;
    const inForce = async () =>
      (await this.#hasLine('/sys/fs/cgroup/io.cost.qos', `${disk} enable=1`)) &&
      this.#hasLine(`${podSlice(this.protectedPod).dir}/io.weight`, `${disk} `);
    return this.#annotate(this.protectedPod, `${layout}.kube-ration.io/reserved-`, rates, inForce);
  }

  async #hasLine(file, start) {
    return (await this.vm.read(file)).split('\n').some((line) => line.startsWith(start));
  }

  /** Sets annotations, waits until they are `inForce` in the kernel, and gives the function that undoes that. */
  async #annotate(pod, prefix, values, inForce) {
    const set = async (wanted) => {
      const entries = Object.entries(values).map(([key, value]) => [
        prefix + key,
        wanted ? `${value}` : null,
      ]);
      await this.vm.annotate(pod, Object.fromEntries(entries));
      const message = `the kernel does not follow ${JSON.stringify(entries)}`;
      await eventually(async () => assert.equal(await inForce(), wanted, message), this.vm.patience);
    };
    await set(true);
    return () => set(false);
  }
}

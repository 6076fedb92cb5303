import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DiskReconciler } from '../../../blkio-sidecar/disk-reconciler.ts';
import { liftReservations } from '../../../blkio-sidecar/disks/disk-lift.ts';
import { Cgroups } from '../../../shared/cgroup/index.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { mergeRule } from '../../fakes/cgroup-kernel.ts';
import { linesOf } from '../../fakes/io-cost.ts';
import { NodeTree } from '../../fakes/node-tree.ts';

export const [SDA, SDB] = ['8:0', '8:16'];
export const CAPACITY = {
  'read-iops': 400n,
  'write-iops': 400n,
  'read-bps': 20_000_000n,
  'write-bps': 20_000_000n,
};

/** A node under systemd with the disks sda and sdb, for the disk reconciler alone. */
export function diskNode(scratch, mode = 'v2') {
  const tree = new NodeTree(scratch.dir(), { mode });
  const stateDir = join(tree.root, 'state');
  const disks = { sda: tree.disk('sda', SDA), sdb: tree.disk('sdb', SDB) };
  for (const path of ['/init.scope', '/system.slice/kubelet.service', '/dev-mqueue.mount']) tree.cgroup(path);
  const discover = () => Cgroups.discover({ procRoot: tree.procRoot, fs: tree.kernel });
  const weightOf = (dir, device) => {
    const lines = linesOf(join(dir, 'io.weight'));
    return Number(lines[device] ?? lines.default);
  };

  const node = {
    ...{ tree, stateDir, disks, nowMs: 0 },

    /** A sidecar's reconciler. `reserve(pod, { KEY: value })` gives the reason for each key, and `changed` lists UIDs. */
    async start({ instance = 'blkio', capacity = {} } = {}) {
      mkdirSync(stateDir, { recursive: true });
      writeFileSync(join(stateDir, `${instance}.state`), '');
      const log = recordingLog();
      const reconciler = await DiskReconciler.open({
        ...{ cgroups: await discover(), sysRoot: tree.sysRoot, stateDir, instance, capacity, log },
        now: () => node.nowMs,
      });
      const changed = [];
      reconciler.onChange((uid) => changed.push(uid));
      scratch.defer(() => reconciler.idle());
      const results = (pod, values, { devices = [SDA], capacity = CAPACITY, volume = 'data' } = {}) =>
        reconciler.reconcile({
          ...{ uid: pod.uid, cgroup: tree.ioDir(pod.cgroup), unresolved: [] },
          requests: Object.entries(values).map(([key, value]) => ({
            ...{ volume, key, devices, capacity },
            value: BigInt(value),
          })),
        });
      const reserve = async (...args) =>
        (await results(...args)).map(({ condition }) => condition?.reason ?? 'Applied').join();
      return (node.latest = Object.assign(reconciler, { changed, results, reserve }));
    },

    async lift() {
      const result = { lifted: [], failures: [] };
      await liftReservations(await discover(), stateDir, result);
      return result;
    },

    /** `qos` is `burstable`, `besteffort` or `guaranteed`. */
    pod(qos = 'burstable') {
      const uid = randomUUID();
      const name = `pod${uid.replaceAll('-', '_')}.slice`;
      const below =
        qos === 'guaranteed' ? `kubepods-${name}` : `kubepods-${qos}.slice/kubepods-${qos}-${name}`;
      const cgroup = `/kubepods.slice/${below}`;
      tree.cgroup(`${cgroup}/container.scope`);
      return { uid, cgroup };
    },

    remove: (pod) => rmSync(tree.ioDir(pod.cgroup), { recursive: true }),

    /** Makes `io.stat` show that a cgroup, and those above it, have used the disk. */
    use(path, device = SDA) {
      for (let each = path; each !== '/'; each = dirname(each))
        writeFileSync(join(tree.ioDir(each), 'io.stat'), `${device} rbytes=4096 wbytes=0 rios=1 wios=0\n`);
    },

    /** Writes as another program would. */
    write: (path, file, line) => mergeRule(join(tree.ioDir(path), file), line),
    qos: (device = SDA) => linesOf(tree.ioDir('io.cost.qos'))[device],
    model: (device = SDA) => linesOf(tree.ioDir('io.cost.model'))[device],

    /** By cgroup, every weight for the disk. */
    weights: (device = SDA) =>
      Object.fromEntries(
        readdirSync(tree.ioDir('/'), { recursive: true })
          .filter((file) => file.endsWith('/io.weight'))
          .map((file) => [`/${dirname(file)}`, linesOf(tree.ioDir(file))[device]])
          .filter(([, weight]) => weight !== undefined),
      ),

    /** The IOPS of `CAPACITY` that the kernel would give a cgroup if every cgroup were busy. 0 without io.cost. */
    iopsOf(path, device = SDA) {
      const [, rate = 0] = /^enable=1 .* min=(\S+)/.exec(node.qos(device)) ?? [];
      let iops = (400 * rate) / 100;
      for (let each = path; each !== '/'; each = dirname(each)) {
        const parent = tree.ioDir(dirname(each));
        const siblings = readdirSync(parent)
          .map((name) => join(parent, name))
          .filter((dir) => existsSync(join(dir, 'io.weight')));
        iops *=
          weightOf(tree.ioDir(each), device) / siblings.reduce((sum, dir) => sum + weightOf(dir, device), 0);
      }
      return iops;
    },
  };
  return node;
}

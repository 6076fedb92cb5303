// What fio reaches under each of the four limits: `rates.ts [vm]`, inside the lab.
import { renderTable } from '../../cli/table.ts';
import { eventually } from '../eventually.ts';
import { FIO_IMAGE, Lab } from '../lab/lab.ts';
import { fio } from '../node/fio.ts';
import { sampleValue } from '../samples.ts';
import { Vm } from '../vm/vm.ts';
import { verdict } from './figures.ts';

const MI = 2 ** 20;
const BYTES = { limit: 10 * MI, bs: '256k', field: 'bw_bytes', scale: MI, unit: 'MiB/s', metric: 'bytes' };
const OPERATIONS = { limit: 200, bs: '4k', field: 'iops', scale: 1, unit: 'IOPS', metric: 'operations' };
const CASES = [
  { key: 'read-bps', direction: 'read', rw: 'read', ...BYTES },
  { key: 'write-bps', direction: 'write', rw: 'write', ...BYTES },
  { key: 'read-iops', direction: 'read', rw: 'randread', ...OPERATIONS },
  { key: 'write-iops', direction: 'write', rw: 'randwrite', ...OPERATIONS },
];

const lab = (process.argv[2] === 'vm' ? Vm : Lab).current();
const sidecar = await (await lab.startAgent('blkio')).ready();
const pod = await lab.startPod({ image: FIO_IMAGE, volumes: { data: await lab.csiVolume() } });

const run = (options) => fio(lab, pod, 'main', { filename: '/mnt/data/file', size: '128m', ...options });

async function reached({ rw, bs, direction, field }, runtime) {
  return (await run({ rw, bs, runtime, time_based: 1 }))[direction][field];
}

/** Sets or removes the limit, and waits until the kernel agrees. */
async function setLimit({ key, direction, metric }, limit) {
  await lab.annotate(pod, { [`kube-ration.io/${key}`]: limit ? String(limit) : null });
  await eventually(async () => {
    const held = sampleValue(await sidecar.metrics(), `ration_blkio_limit_${metric}_per_second`, {
      direction,
    });
    if (held !== limit) throw new Error(`${key} is ${held}, not ${limit}`);
  }, lab.patience);
}

// Written through once, so that no run reads holes or allocates blocks.
await run({ rw: 'write', bs: '1m' });
const rows = [];
for (const each of CASES) {
  const free = await reached(each, 3);
  await setLimit(each, each.limit);
  const held = await reached(each, 15);
  await setLimit(each, undefined);
  const error = held / each.limit - 1;
  const amount = (value) => `${(value / each.scale).toFixed(2)} ${each.unit}`;
  const target = verdict('within 5%', Math.abs(error) <= 0.05);
  rows.push([
    each.key,
    amount(free),
    amount(each.limit),
    amount(held),
    `${(error * 100).toFixed(1)}%`,
    target,
  ]);
}
const { stdout } = await lab.ration(['status', '--state-dir', sidecar.stateDir, '-o', 'json']);
const kernel = (await lab.run(['uname', '-r'])).trim();
console.log(`cgroup v${JSON.parse(stdout).agents[0].status.cgroupVersion}, Linux ${kernel}`);
console.log(renderTable(['KEY', 'UNLIMITED', 'LIMIT', 'REACHED', 'OFF BY', 'TARGET'], rows));

// What containers and pods reach when they share a limit: `budgets.ts [vm]`, inside the lab.
import { setTimeout as sleep } from 'node:timers/promises';
import { renderTable } from '../../cli/table.ts';
import { FIO_IMAGE, Lab } from '../lab/lab.ts';
import { fio } from '../node/fio.ts';
import { Vm } from '../vm/vm.ts';
import { verdict } from './figures.ts';
import { cpuSeconds } from './process-usage.ts';

const MI = 2 ** 20;
const SECONDS = 12;
const BYTES = { key: 'write-bps', limit: 8 * MI, job: { rw: 'write', bs: '256k' }, scale: MI, unit: 'MiB/s' };
const OPERATIONS = {
  key: 'write-iops',
  limit: 800,
  job: { rw: 'randwrite', bs: '4k' },
  scale: 1,
  unit: 'IOPS',
};
const NAMES = ['main', 'main-1', 'main-2', 'main-3'];

const inVm = process.argv[2] === 'vm';
const lab = (inVm ? Vm : Lab).current();
const sidecar = await (await lab.startAgent('blkio')).ready();
const storageClass = await lab.storageClass();
const data = await lab.csiVolume({ block: true, storageClass });
const rows = [];

const start = (count) =>
  lab.startPod({ volumes: { data }, containers: NAMES.slice(0, count).map(() => ({ image: FIO_IMAGE })) });
const write = ([pod, container], { job }, options) =>
  fio(lab, pod, container, { filename: '/dev/data', invalidate: 0, time_based: 1, ...job, ...options });

/** What the device has done, as its own counters have it. */
async function written({ key }) {
  const stat = await lab.run(['cat', '/proc/uptime', `/sys/dev/block/${data.device}/stat`]);
  const [seconds, , ...fields] = stat.trim().split(/\s+/).map(Number);
  return { seconds, count: key.endsWith('bps') ? fields[6] * 512 : fields[4] };
}

/** The device's rate while all `writers` run. */
async function together(name, writers, kind, optionsOf) {
  const startup = inVm ? 12 : 6;
  const runtime = SECONDS + startup + 2;
  const jobs = Promise.all(writers.map((each, i) => write(each, kind, { runtime, ...optionsOf?.(i) })));
  await sleep(startup * 1000);
  const first = await written(kind);
  await sleep(SECONDS * 1000);
  const last = await written(kind);
  await jobs;
  note(name, kind, (last.count - first.count) / (last.seconds - first.seconds), optionsOf ? 0 : 0.9);
}

/** One writer's rate from its first request on. */
async function waking(name, writer, kind) {
  const { bw_bytes, iops } = (await write(writer, kind, { runtime: SECONDS })).write;
  note(name, kind, kind === BYTES ? bw_bytes : iops);
}

function note(name, { limit, scale, unit }, rate, least = 0.9) {
  const amount = (value) => `${(value / scale).toFixed(2)} ${unit}`;
  const part = rate / limit;
  const target = verdict(`${least * 100} to 105%`, part >= least && part <= 1.05);
  rows.push([name, amount(limit), amount(rate), `${(part * 100).toFixed(1)}%`, target]);
}

async function under(object, prefix, measure) {
  for (const kind of [BYTES, OPERATIONS]) {
    const key = `kube-ration.io/${prefix}${kind.key}`;
    await lab.annotate(object, { [key]: String(kind.limit) });
    await sleep(1000);
    await measure(kind);
    await lab.annotate(object, { [key]: null });
  }
}

if (!inVm) {
  const pod = await start(4);
  const containers = NAMES.map((name) => [pod, name]);
  await under(pod, '', async (kind) => {
    await together('one container beside three idle ones', containers.slice(0, 1), kind);
    await waking('another, from when it wakes', containers[1], kind);
    await together('four containers', containers, kind);
  });
  await lab.delete(pod);
}
const pods = (await Promise.all(NAMES.map(() => start(1)))).map((pod) => [pod, 'main']);
await under(storageClass, 'max-', async (kind) => {
  await together('one pod beside three idle ones, under a ceiling', pods.slice(0, 1), kind);
  await waking('another, from when it wakes', pods[1], kind);
  await together('four pods', pods, kind);
  await together('four pods, of which three write in bursts', pods, kind, (i) =>
    i === 0 ? {} : { thinktime: `${i * 700}ms`, thinktime_blocks: kind === BYTES ? 8 : 200 },
  );
});
console.log(renderTable(['WRITERS', 'BUDGET', 'REACHED', 'PART', 'TARGET'], rows));

if (!inVm) {
  for (const [name, prefix] of [
    ['each with a limit of its own', ''],
    ['under one ceiling', 'max-'],
  ]) {
    await lab.annotate(storageClass, { [`kube-ration.io/${prefix}write-bps`]: '8Mi' });
    await sleep(7000);
    const before = cpuSeconds(sidecar.pid);
    await sleep(30_000);
    const percent = ((cpuSeconds(sidecar.pid) - before) / 30) * 100;
    console.log(`The sidecar beside four idle pods, ${name}: ${percent.toFixed(2)}% of a CPU`);
  }
}

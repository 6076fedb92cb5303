// Each check takes what `observeNode` saw, and gives what is wrong with it. All of them also get the node's `gpus`
// and `cpus`, the pods that had a process `killed`, the agents that have `exited`, and the rest of `Soak.look`.
// Those for a settled node also get its live `pods`, by UID, and the `metrics` of both agents.
import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { UNIT } from '../device-plugin/gpu-pod.ts';
import { isOn } from './gpu-outages.ts';
import { untrueIoLimits } from './io-checks.ts';
import { ISOLATED, NO_FAILED_WRITE } from './isolation-checks.ts';
import { CORE_LIMIT, CPUS, OVERHEAD_MIB } from './workload.ts';

const RESERVED_CPU = 0;
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
/** The soak's init containers ask for what their pod's main one does, so that one stands for the pod. */
const bookings = ({ placements }) =>
  placements.map(({ uid, containers }) => ({ uid, gpus: containers.at(-1).gpus }));

const liveContainers = ({ containers, pods }) =>
  containers.filter(({ uid }) => pods.has(uid)).map((each) => ({ ...each, pod: pods.get(each.uid) }));

const cpusWanted = ({ settings, wish }) => settings.possible(CPUS)[0] ?? wish.cpus;

function lacksCpus({ pods, pins, cpus }, uid) {
  const taken = [RESERVED_CPU, ...pins.filter((pin) => pin.uid !== uid).flatMap((pin) => pin.cpus)];
  return cpusWanted(pods.get(uid)) > cpus.filter((cpu) => !taken.includes(cpu)).length;
}

function freeOf({ uuid, memoryBytes }, holders) {
  const grants = holders.flatMap(({ gpus = [] }) => gpus).filter((grant) => grant.uuid === uuid);
  return { core: 100 - sum(grants, 'core'), memoryBytes: memoryBytes - sum(grants, 'memoryBytes') };
}

/** The most that the containers on a GPU may keep above their shares, or are not counted on to give back. */
function overheadOn({ uuid }, seen) {
  const above = liveContainers(seen).filter(
    ({ gpus, pod }) => gpus[0]?.uuid === uuid && ['full', 'direct', 'greedy'].includes(pod.wish.use),
  );
  return above.reduce((mib, { pod }) => mib + (pod.wish.use === 'greedy' ? 2048 : OVERHEAD_MIB), 0) * 2 ** 20;
}

function* overbooked({ gpus }, holders, where) {
  for (const gpu of gpus) {
    const { core, memoryBytes } = freeOf(gpu, holders);
    if (core < 0) yield `${where} hold ${100 - core}% of ${gpu.uuid}`;
    if (memoryBytes < 0) yield `${where} hold ${-memoryBytes} bytes more than ${gpu.uuid} has`;
  }
}

/** These hold at every moment, in the middle of a fault too. */
export const ALWAYS = {
  ...ISOLATED,

  *'no GPU overbooked'(seen) {
    yield* overbooked(seen, seen.containers, 'running containers');
    yield* overbooked(seen, bookings(seen), 'saved placements');
  },

  *'no pod on a GPU out of service'({ outage, placements }) {
    for (const pod of outage ? placements : [])
      if (isOn(pod, outage.uuid) && !outage.had.includes(pod.uid))
        yield `pod ${pod.uid} was placed on ${outage.uuid}, which is ${outage.kind}`;
  },

  *'no CPU pinned twice'({ pins, defaultCpus }) {
    const taken = new Set([RESERVED_CPU, ...defaultCpus]);
    for (const { uid, cpus } of pins) {
      for (const cpu of cpus) {
        if (taken.has(cpu)) yield `CPU ${cpu} is saved for pod ${uid}, and for others`;
        taken.add(cpu);
      }
    }
  },

  *'no cooperative tenant ended'({ killed }) {
    for (const { use, name } of killed)
      if (use !== 'greedy') yield `a process of ${name} (${use}) was killed`;
  },

  *'no agent exits'({ exited }) {
    for (const part of exited) yield `${part} did`;
  },
};

/** These hold once the agents have caught up. */
export const SETTLED = {
  ...ALWAYS,
  ...NO_FAILED_WRITE,

  *'no pod stuck'(seen) {
    const { pods, containers, gpus, outage } = seen;
    for (const { uid } of containers) if (!pods.has(uid)) yield `pod ${uid} has ended, but still runs`;
    for (const [uid, { name, wish }] of pods) {
      if (containers.some((each) => each.uid === uid)) continue;
      const fits = (gpu) => {
        if ((wish.gpu && wish.gpu !== gpu.uuid) || gpu.uuid === outage?.uuid) return false;
        const free = freeOf(gpu, bookings(seen));
        const memoryBytes = free.memoryBytes - overheadOn(gpu, seen);
        return wish.core === 0 || (free.core >= wish.core && memoryBytes >= wish.memory * UNIT);
      };
      const isUsable = (pod) => outage?.kind !== 'failed' || !isOn(pod, outage.uuid);
      const lacksGpu =
        !seen.placements.some((each) => each.uid === uid && isUsable(each)) && !gpus.some(fits);
      if (!lacksGpu && !lacksCpus(seen, uid)) yield `${name} does not run, though there is room for it`;
    }
  },

  *'GPU limits true'(seen) {
    for (const { uid, gpus, gpuLimits, pod } of liveContainers(seen)) {
      const { core, memory } = pod.wish;
      if (sum(gpus, 'core') !== core || (memory > 0 && sum(gpus, 'memoryBytes') !== memory * UNIT))
        yield `${pod.name} asked for ${core}% and ${memory} units, and has ${JSON.stringify(gpus)}`;
      if (core === 0) continue;
      const spec = seen.specs.find((each) => each.uid === uid && each.container === 'main');
      const records = { 'CDI spec': spec, placement: bookings(seen).find((each) => each.uid === uid) };
      for (const [what, record] of Object.entries(records))
        if (!isDeepStrictEqual(record?.gpus, gpus))
          yield `${pod.name} has no ${what} for the GPU that it is on`;
      if (core === 100) continue;
      const held = ['memory-bytes', 'core', 'core-limit'].map((key) => Number(gpuLimits?.[key]));
      const ceilings = pod.settings.possible(CORE_LIMIT).map((limit = 0) => Math.max(limit, core));
      if (!ceilings.some((ceiling) => isDeepStrictEqual(held, [memory * UNIT, core, ceiling])))
        yield `${pod.name} is held to ${held}, not ${memory * UNIT},${core},${ceilings.join(' or ')}`;
    }
  },

  'IO limits true': (seen) => untrueIoLimits(liveContainers(seen), [...seen.pods.values()]),

  *'CPUs exclusive'(seen) {
    const shared = seen.cpus.filter((cpu) => !seen.pins.some(({ cpus }) => cpus.includes(cpu)));
    for (const { uid, cpus, pod } of liveContainers(seen)) {
      const pinned = seen.pins.find((pin) => pin.uid === uid)?.cpus ?? [];
      // A pod that asks while it runs may have to wait.
      if (pinned.length !== (lacksCpus(seen, uid) ? 0 : cpusWanted(pod)))
        yield `${pod.name} asked for ${cpusWanted(pod)} CPUs, and has [${pinned}]`;
      const wanted = pinned.length > 0 ? pinned : shared;
      if (!isDeepStrictEqual(cpus, wanted)) yield `${pod.name} may run on CPUs ${cpus}, not ${wanted}`;
    }
  },

  *'no CDI file leaked'({ specs, pods, placements }) {
    const tokens = placements.flatMap(({ containers }) => containers.map(({ token }) => token));
    for (const { file, uid, token } of specs)
      if (!pods.has(uid) || !tokens.includes(token)) yield `${file} is no live pod's`;
  },

  *'no state leaked'(seen) {
    const entries = { 'a placement': seen.placements, 'a CPU pin': seen.pins, 'an IO entry': seen.ioLedger };
    for (const [what, saved] of Object.entries(entries))
      for (const { uid } of saved) if (!seen.pods.has(uid)) yield `${what} of pod ${uid} outlasts it`;
    for (const path of seen.tokenFiles)
      if (!seen.specs.some(({ token }) => token === basename(path))) yield `${path} outlasts its spec`;
  },

  *'no metric series leaked'({ metrics, pods }) {
    const names = new Set([...pods.values()].map(({ name }) => name));
    for (const [series, name] of metrics.matchAll(/^\w+\{(?:.*,)?pod="([^"]*)".*\}/gm))
      if (!names.has(name)) yield `${series} outlasts its pod`;
  },
};

/** For a settled node with a pod that has a share, a pin and an IO limit. Checks that see nothing find nothing. */
export const WITNESSED = {
  ...SETTLED,

  *'something to check'(seen) {
    for (const what of ['containers', 'specs', 'placements', 'pins', 'defaultCpus', 'ioLedger', 'tokenFiles'])
      if (seen[what].length === 0) yield `no ${what} found`;
    if (!seen.containers.some(({ throttles }) => Object.keys(throttles).length > 0))
      yield 'no throttle found';
    const full = liveContainers(seen).find(({ pod }) => pod.wish.use === 'full')?.pod;
    const bytes = full && full.wish.memory * UNIT + OVERHEAD_MIB * 2 ** 20;
    if (!new RegExp(`^ration_gpu_container_memory_used_bytes.* ${bytes}$`, 'm').test(seen.metrics))
      yield 'no tenant holds its share and the overhead';
    for (const kind of seen.hostileNeverRan) yield `no hostile pod of the kind "${kind}" has run`;
    for (const part of ['gpu', 'blkio'])
      if (!new RegExp(`^ration_${part}_.*[{,]pod="`, 'm').test(seen.metrics))
        yield `no series of ${part} names a pod`;
  },
};

export function expectNone(found) {
  if (found.length > 0) throw new Error(found.slice(0, 20).join('\n'));
}

/** What `checks` find, each with its check's name in front. */
export function findings(checks, seen) {
  return Object.entries(checks).flatMap(([name, check]) =>
    [...check(seen)].map((text) => `${name}: ${text}`),
  );
}

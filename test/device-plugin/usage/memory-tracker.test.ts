import assert from 'node:assert/strict';
import { StatusCache } from '../../../device-plugin/allocations/status-cache.ts';
import { DEFAULT_PROFILE } from '../../../shared/gpu/profile.ts';
import { allocation } from '../allocation.ts';
import { MemoryTracker } from '../../../device-plugin/usage/memory-tracker.ts';
import { MIB } from '../gpu-pod.ts';

const GPU = { uuid: 'GPU-a', memoryBytes: 10_240 * MIB };
const container = (uid, name, mib, { role = 'app', core = 30 } = {}) =>
  allocation(uid, [{ uuid: GPU.uuid, core, memoryBytes: mib * MIB }], { container: name, role });
const pod = (uid, mib, options) => ({ uid, allocations: [container(uid, 'main', mib, options)] });

/** `held` has MiB by pod. `node` is in no pod, and `unlisted` belongs to no process that NVML shows. */
function reading({ unlisted = 0, ...held }) {
  const processes = Object.entries(held).map(([podUid, mib], pid) => ({
    pid,
    memoryBytes: mib * MIB,
    container: podUid === 'node' ? undefined : { podUid, name: 'main' },
  }));
  return { usedBytes: processes.reduce((sum, each) => sum + each.memoryBytes, unlisted * MIB), processes };
}

function tracking(pods, { gpu = GPU, ...options } = {}) {
  const state = { told: [], changes: 0 };
  const saved = pods.flatMap(({ allocations }) => allocations);
  const statuses = new StatusCache(saved, {
    record: ({ uid }, { reason }) => state.told.push(`${uid} ${reason}`),
  });
  const known = new Map(pods.map(({ uid }) => [uid, { apiUid: uid, annotations: {}, affinity: {} }]));
  statuses.update(saved, new Map(), { pods: known, profile: DEFAULT_PROFILE });
  const tracker = new MemoryTracker({
    devices: { snapshot: { gpus: [gpu] } },
    statuses,
    readUsage: async () => () => state.usage,
    ...{ headroomBytes: 256 * MIB, reclaims: true, ...options },
  });
  tracker.on('change', () => state.changes++);
  return Object.assign(state, {
    conditionOf: (uid) => statuses.get(uid).condition,
    end: (uid) => known.set(uid, 'ended'),
    /** Records each reading, and gives the MiB that are then occupied. */
    after(...readings) {
      for (const each of readings) tracker.record(gpu.uuid, 'usedBytes' in each ? each : reading(each));
      return tracker.occupiedOf(gpu.uuid) / MIB;
    },
    async forPlacement(usage, overuse = 'stays', others = pods) {
      state.usage = usage;
      return (await tracker.occupancy())(gpu, others, overuse) / MIB;
    },
  });
}

describe('GPU memory in use outside any allocation', () => {
  const withInit = {
    uid: 'a',
    allocations: [container('a', 'init', 4096, { role: 'init' }), container('a', 'main', 1024)],
  };
  for (const [what, pods, held, mib, options] of [
    ['a pod within its allocation', [pod('a', 4096)], { a: 4096 }, 0],
    ['a whole GPU that is full', [pod('a', 10_240, { core: 100 })], { a: 10_496 }, 0],
    ["a pod within its init container's allocation", [withInit], { a: 4096 }, 0],
    ['a process that fits the headroom', [], { node: 256 }, 0],
    ["an idle GPU's few MiB, with no headroom", [], { unlisted: 4 }, 0, { headroomBytes: 0 }],
    ['a process in no pod, rounded up to a unit', [pod('a', 4096)], { a: 100, node: 1281 }, 1280],
    ['a pod with no share', [], { other: 2304 }, 2048],
    ['memory that NVML lists under no process', [], { unlisted: 2304 }, 2048],
    ["the driver's overhead above a share", [pod('a', 1024)], { a: 1024 + 768 }, 512],
    ['overuse, of which all but the overhead can be taken back', [pod('a', 1024)], { a: 9216 }, 1792],
    ['a pod whose size NVML does not tell', [pod('a', 4096)], { a: 0, unlisted: 4000 }, 0],
    ['overuse that is only reported', [pod('a', 1024)], { a: 9216 }, 7936, { reclaims: false }],
    ['a GPU that has no size', [], { node: 5000 }, 0, { gpu: { ...GPU, memoryBytes: 0 } }],
  ]) {
    it(`takes ${mib} MiB from new pods for ${what}`, async () => {
      const state = tracking(pods, options);
      assert.equal(state.after(held, held), mib);
      assert.equal(await state.forPlacement(reading(held), 'ends'), mib);
    });
  }

  it('is reported once it has lasted two readings, and no longer than it lasts', () => {
    const state = tracking([]);
    const seen = [{}, { node: 2304 }, {}, { node: 2304 }, { node: 2300 }, { node: 2290 }, {}];
    assert.deepEqual(
      seen.map((each) => state.after(each)),
      [0, 0, 0, 0, 2048, 2048, 0],
    );
    assert.equal(state.changes, 2);
  });

  it('counts for a placement at once, also what a pod that has just been freed still holds', async () => {
    const state = tracking([pod('a', 4096)]);
    assert.equal(await state.forPlacement(reading({ a: 2304 })), 0);
    assert.equal(await state.forPlacement(reading({ a: 2304 }), 'ends', []), 2048);
    assert.equal(await state.forPlacement(reading({ a: 8448 })), 4096);
  });

  it('goes by what was last known while NVML or the runtime is away', async () => {
    const state = tracking([pod('a', 4096)]);
    const unattributed = (mib) => ({ usedBytes: mib * MIB, processes: undefined });
    state.after({ node: 2304 }, { node: 2304 });
    assert.equal(await state.forPlacement({ error: 'NVML hangs' }), 2048);
    assert.equal(await state.forPlacement({ error: 'away', reading: unattributed(2304) }), 2048);
    // The pod may have grown by its 4 GiB, but no further.
    assert.equal(state.after(unattributed(6400), unattributed(6400)), 2048);
    assert.equal(state.after(unattributed(7424), unattributed(7424)), 3072);
    assert.equal(state.after(unattributed(256)), 0);
  });

  it('records an Event on the pods that have yet to take their memory, once, and again when it is back', () => {
    const state = tracking([pod('full', 2048), pod('growing', 6144)]);
    const fits = { full: 2048, node: 2304 };
    const short = { full: 2048, node: 3304 };
    state.after(fits, fits, short);
    assert.deepEqual(state.told, []);
    state.after(short, { ...short, full: 0, growing: 6144 }, short);
    assert.deepEqual(state.told, ['growing GpuMemoryUnavailable', 'full GpuMemoryUnavailable']);
    assert.match(state.conditionOf('growing').message, /^GPU-a has 1000 MiB less than its pods were granted/);
    state.after(fits);
    assert.deepEqual(state.told.slice(2), ['full GpuMemoryAvailable', 'growing GpuMemoryAvailable']);
    assert.equal(state.conditionOf('growing').state, 'applied');
  });

  it('records an Event on a pod with a whole GPU, and counts no allocation of a deleted pod as owed', () => {
    const whole = tracking([pod('a', 10_240, { core: 100 })]);
    whole.after({ node: 1000 }, { node: 1000 });
    assert.deepEqual(whole.told, ['a GpuMemoryUnavailable']);

    const state = tracking([pod('deleted', 6144), pod('b', 2048)]);
    state.end('deleted');
    state.after({ node: 5000 }, { node: 5000 });
    assert.deepEqual(state.told, []);
  });
});

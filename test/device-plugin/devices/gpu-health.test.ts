import assert from 'node:assert/strict';
import { GpuHealth } from '../../../device-plugin/devices/gpu-health.ts';

const [A, B] = ['a', 'b'].map((uuid, index) => ({ uuid, index }));
const driver = (gpus, leftOut = []) => ({ gpus, leftOut, links: [], numaNodes: new Map() });
const SOUND = { defect: null };
const failing = (cause) => ({ error: `${cause} error`, cause });

function twoGpus() {
  const changes = [];
  const health = new GpuHealth({
    saved: [],
    ignoredXids: [94],
    recoveryProbes: 4,
    onFaultChange: ({ gpu, fault }) => changes.push(`${gpu.uuid}: ${fault ?? 'recovered'}`),
  });
  health.loaded(driver([A, B]));
  return {
    health,
    changes,
    faulty: () => health.gpus.filter(({ fault }) => fault).map(({ uuid }) => uuid),
    probe(a = SOUND, b = SOUND) {
      health.probed([
        { uuid: 'a', ...a },
        { uuid: 'b', ...b },
      ]);
    },
  };
}

describe('the health of GPUs', () => {
  it("is not touched by an application's Xids, or by those that the operator ignores", () => {
    const { health, changes } = twoGpus();
    for (const xid of [13, 31, 43, 45, 68, 109, 94]) health.xid({ uuid: 'a', xid });
    assert.deepEqual(changes, []);
  });

  it('fails at any other Xid, once, and for that GPU alone', () => {
    const { health, changes, faulty } = twoGpus();
    for (const xid of [48, 154, 999]) health.xid({ uuid: 'b', xid });
    assert.deepEqual([changes, faulty()], [['b: the driver reported Xid 48'], ['b']]);
  });

  it('returns after an unbroken run of good probes, which an Xid or an error starts anew', () => {
    const { health, probe, faulty, changes } = twoGpus();
    for (const setback of [
      () => health.xid({ uuid: 'a', xid: 48 }),
      () => probe(failing('other')),
      () => health.xid({ uuid: 'a', xid: 63 }),
    ]) {
      setback();
      for (let second = 0; second < 3; second++) probe();
      assert.deepEqual(faulty(), ['a']);
    }
    probe();
    assert.deepEqual([faulty(), changes.at(-1)], [[], 'a: recovered']);
  });

  it('does not return while the driver asks for a reset, and says that', () => {
    const { health, probe, changes } = twoGpus();
    health.xid({ uuid: 'a', xid: 95 });
    for (let second = 0; second < 10; second++) probe({ defect: 'reset it' });
    assert.deepEqual(changes, ['a: the driver reported Xid 95', 'a: reset it']);
  });

  it('fails at once for a lost GPU, but for another error only if it lasts, however many have it', () => {
    const { probe, faulty } = twoGpus();
    probe(failing('other'));
    probe();
    probe(failing('other'), failing('other'));
    assert.deepEqual(faulty(), []);
    probe(failing('other'), failing('other'));
    assert.deepEqual(faulty(), ['a', 'b']);

    const other = twoGpus();
    other.probe(failing('lost'));
    assert.deepEqual(other.faulty(), ['a']);
  });

  it('takes an error that all GPUs give for silence, which ends sooner than an error of one', () => {
    const [all, one] = [twoGpus(), twoGpus()];
    for (let second = 0; second < 2; second++) {
      all.probe(failing('other'), failing('other'));
      one.probe(failing('other'));
    }
    for (const { probe } of [all, all, one, one]) probe();
    assert.deepEqual([all.faulty(), one.faulty()], [[], ['a']]);
  });

  it('fails for all while NVML cannot be asked, and returns as they answer, unless more has gone wrong', () => {
    const { health, probe, faulty } = twoGpus();
    health.unanswered('it hangs');
    assert.deepEqual(faulty(), []);
    health.unanswered('it hangs');
    assert.deepEqual(faulty(), ['a', 'b']);
    health.xid({ uuid: 'b', xid: 79 });
    for (let second = 0; second < 2; second++) health.unanswered('it hangs');
    for (let second = 0; second < 2; second++) probe();
    assert.deepEqual(
      health.gpus.map(({ fault }) => fault),
      [undefined, 'the driver reported Xid 79'],
    );
  });

  it('counts a missing GPU as lost while a slot is silent, and forgets it once none is', () => {
    const { health, faulty } = twoGpus();
    health.loaded(driver([B], [{ index: 0, reason: 'GPU is lost' }]));
    assert.deepEqual(faulty(), ['a']);
    health.loaded(driver([B]));
    assert.deepEqual(
      health.gpus.map(({ uuid }) => uuid),
      ['b'],
    );
  });

  it('does not count a GPU that is left out on purpose as lost', () => {
    const { health, changes } = twoGpus();
    health.loaded(
      driver(
        [B],
        [
          { ...A, reason: 'MIG' },
          { index: 2, reason: 'GPU is lost' },
        ],
      ),
    );
    assert.deepEqual([health.gpus.length, changes], [1, []]);
  });
});

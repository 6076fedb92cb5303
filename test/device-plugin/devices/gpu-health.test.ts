import assert from 'node:assert/strict';
import { GpuHealth } from '../../../device-plugin/devices/gpu-health.ts';

const [A, B] = ['a', 'b'].map((uuid, index) => ({ uuid, index }));
const driver = (gpus, leftOut = []) => ({ gpus, leftOut, unselected: [], links: [], numaNodes: new Map() });
const SOUND = { defect: null };
const failing = (cause) => ({ error: `${cause} error`, cause });

function twoGpus(options) {
  const changes = [];
  const health = new GpuHealth({
    saved: [],
    ignoredXids: [94],
    recoveryProbes: 4,
    onFaultChange: ({ gpu, fault }) => changes.push(`${gpu.uuid}: ${fault ?? 'recovered'}`),
    ...options,
  });
  health.loaded(driver([A, B]));
  return {
    health,
    changes,
    faulty: () => health.states.filter(({ fault }) => fault).map(({ uuid }) => uuid),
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
      health.states.map(({ fault }) => fault),
      [undefined, 'the driver reported Xid 79'],
    );
  });

  it('counts a missing GPU as lost while a slot is silent, and as gone once none is', () => {
    const { health } = twoGpus();
    const first = () => health.states.map(({ uuid, absence, fault }) => `${uuid} ${absence} ${fault}`)[0];
    health.loaded(driver([B], [{ index: 0, reason: 'GPU is lost', cause: 'lost' }]));
    assert.equal(first(), 'a lost GPU is lost');
    health.loaded(driver([B]));
    assert.match(first(), /^a gone it is missing/);
    health.loaded(driver([], [{ index: 1, reason: 'GPU is lost', cause: 'lost' }]));
    assert.match(first(), /^a gone it is missing/);
  });

  describe('after a relapse', () => {
    /** Gives the probe intervals for which a fault keeps the first GPU out. */
    function intervalsOut(node, fail = () => node.health.xid({ uuid: 'a', xid: 48 })) {
      fail();
      assert.ok(node.faulty().includes('a'));
      for (let intervals = 0; ; intervals++) {
        node.probe();
        if (node.faulty().length === 0) return intervals;
      }
    }

    it('keeps a GPU out twice as long each time, up to a bound, until it has worked for an hour', () => {
      let now = 0;
      const node = twoGpus({ now: () => now });
      const waits = Array.from({ length: 9 }, () => ((now += 3_599_000), intervalsOut(node)));
      assert.deepEqual(waits, [3, 6, 12, 24, 48, 96, 192, 192, 192]);
      now += 3_600_000;
      assert.equal(intervalsOut(node), 3);
    });

    it('does so for a GPU that hangs, but blames none for an outage of NVML', () => {
      const node = twoGpus();
      const twice = (step) => () => [1, 2].forEach(() => step());
      const outage = twice(() => node.health.unanswered('it crashed'));
      const hang = twice(() => node.probe({ error: 'it does not answer NVML', cause: 'stuck' }));
      const waits = [outage, outage, hang, hang, outage, hang].map((fail) => intervalsOut(node, fail));
      assert.deepEqual(waits, [1, 1, 1, 2, 1, 4]);
    });

    it('starts afresh once the GPU has been released for service', () => {
      const node = twoGpus();
      assert.deepEqual([intervalsOut(node), intervalsOut(node)], [3, 6]);
      const failAndService = () => {
        node.health.xid({ uuid: 'a', xid: 48 });
        node.health.loaded(driver([B], [{ ...A, released: true }]));
        node.health.loaded(driver([A, B]));
      };
      assert.equal(intervalsOut(node, failAndService), 3);
    });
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
    assert.deepEqual([health.states.length, changes], [1, []]);
  });
});

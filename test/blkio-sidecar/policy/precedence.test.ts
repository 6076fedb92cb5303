import assert from 'node:assert/strict';
import fc from 'fast-check';
import { readAnnotations } from '../../../blkio-sidecar/policy/annotations.ts';
import { decideLimits } from '../../../blkio-sidecar/policy/limits.ts';

const SEEDED = { seed: 20261225, numRuns: 2000 };
const GIB = 2n ** 30n;
const NO_FLOOR = { bps: 0n, iops: 0n };
const OURS = 'kube-ration.io/write-iops';
/** From the most specific down, with the ceiling last. */
const SLOTS = [
  ['pod', `data.${OURS}`],
  ['pod', OURS],
  ['pod', 'carina.storage.io/blkio.throttle.write_iops_device'],
  ['pod', 'kubernetes.customized/blkio.throttle.write_iops_device'],
  ['PVC', OURS],
  ['StorageClass', OURS],
  ['StorageClass', `${OURS}-per-gib`],
  ['StorageClass', 'kube-ration.io/max-write-iops'],
];

const read = (kind, annotations, lastGood = {}) =>
  readAnnotations({ kind, name: 'x', volumes: ['data', 'logs'], annotations }, lastGood);

/** `texts` has one entry for each slot. `earlier` is the result of the call before. */
function decide(texts, { floors = NO_FLOOR, sizeBytes = 3n * GIB, earlier } = {}) {
  const readings = ['pod', 'PVC', 'StorageClass'].map((kind, index) => {
    const set = SLOTS.flatMap(([scope, key], slot) =>
      scope === kind && texts[slot] !== undefined ? [[key, texts[slot]]] : [],
    );
    return read(kind, Object.fromEntries(set), earlier?.readings[index].lastGood);
  });
  const [pod, PVC, StorageClass] = readings;
  const [decision] = decideLimits({ volume: 'data', objects: { pod, PVC, StorageClass }, sizeBytes }, floors);
  return { ...decision, readings };
}

describe('precedence', () => {
  const good = fc.oneof(fc.integer({ min: 1, max: 5000 }).map(String), fc.constantFrom('max', '0'));
  const slots = (text) =>
    fc.array(fc.option(text, { nil: undefined, freq: 2 }), { minLength: 8, maxLength: 8 });
  const anyText = fc.oneof(good, fc.constant('10m'));
  const amount = ({ value }) => (typeof value === 'bigint' ? Number(value) : Infinity);

  it('yields to each source in turn as the one before it is removed', () => {
    const texts = ['101', '102', '103', '104', '105', '106', '107', '999'];
    const winners = texts.map((_, from) =>
      decide(texts.map((text, slot) => (slot < from ? undefined : text))),
    );
    assert.deepEqual(winners.map(amount), [101, 102, 103, 104, 105, 106, 321, 999]);
    assert.deepEqual(
      winners.map(({ source }) => source.split(' ').at(-1)),
      SLOTS.map(([, key]) => key),
    );
  });

  it('is the first good source, held under the ceiling and over the floor', () => {
    fc.assert(
      fc.property(slots(anyText), fc.integer({ min: 0, max: 300 }), (texts, floor) => {
        const numbers = texts.map((text) =>
          text === undefined || text === '10m' ? undefined : Number(text) || Infinity,
        );
        const asked = numbers.slice(0, 6).find(Boolean) ?? (numbers[6] ?? Infinity) * 3;
        const expected = Math.max(Math.min(asked, numbers[7] ?? Infinity), floor, 2);
        assert.equal(amount(decide(texts, { floors: { bps: 0n, iops: BigInt(floor) } })), expected);
      }),
      SEEDED,
    );
  });

  it('never changes the limit when values are spoilt, however often', () => {
    const masks = fc.array(fc.array(fc.boolean(), { minLength: 8, maxLength: 8 }), {
      minLength: 1,
      maxLength: 3,
    });
    fc.assert(
      fc.property(slots(good), masks, (texts, edits) => {
        const first = decide(texts);
        let earlier = first;
        for (const mask of edits) {
          earlier = decide(
            texts.map((text, slot) => (mask[slot] ? '-1' : text)),
            { earlier },
          );
          assert.equal(amount(earlier), amount(first));
        }
      }),
      SEEDED,
    );
  });

  it('forgets the last good value once the annotation is removed', () => {
    const removed = decide([], { earlier: decide(['500']) });
    assert.equal(decide(['bad', '900'], { earlier: removed }).value, 900n);
  });

  it('scales a fraction by the size, and stays within what the kernel takes', () => {
    const perGib = (text, sizeBytes) => decide([...Array(6), text], { sizeBytes }).value;
    assert.equal(perGib('0.75', 1000n * GIB), 750n);
    assert.equal(perGib('1000', GIB / 4n), 250n);
    assert.equal(perGib('1', 1n), 2n);
    assert.equal(perGib('4294967294', 2n * GIB), 4294967294n);
  });
});

describe('annotations', () => {
  const messages = (...args) => read(...args).problems.map(({ message }) => message);

  it('names the object, the key, the value, the fix and what holds meanwhile', () => {
    assert.deepEqual(
      messages('PVC', { 'kube-ration.io/write-bps': '10m' }, { 'kube-ration.io/write-bps': '5Mi' }),
      [
        'PVC x annotation kube-ration.io/write-bps: "10m": m is a thousandth in Kubernetes; write 10M or 10Mi. The last good value, 5Mi, stays.',
      ],
    );
  });

  for (const [kind, key, fix] of [
    ['pod', 'kube-ration.io/wirte-bps', /write kube-ration.io\/write-bps/],
    ['pod', 'kube-ration.io/write_iops', /write kube-ration.io\/write-iops/],
    ['pod', 'Kube-Ration.io/Read-BPS', /write kube-ration.io\/read-bps/],
    ['pod', 'kube-ration.io/bandwidth', /takes read-bps, write-bps, read-iops, write-iops/],
    ['pod', 'kube-ration.io/max-write-bps', /only on a StorageClass or a Namespace/],
    ['pod', 'logs.kube-ration.io/read-bs', /write logs.kube-ration.io\/read-bps/],
    ['pod', 'dta.kube-ration.io/read-bps', /no volume "dta"; write data.kube-ration.io\/read-bps/],
    ['pod', 'scratch.kube-ration.io/read-bps', /no volume "scratch".*\(data, logs\)/],
    ['PVC', 'data.kube-ration.io/read-bps', /only a pod's keys name a volume/],
    ['StorageClass', 'kube-ration.io/read-bps-per-gb', /write kube-ration.io\/read-bps-per-gib/],
  ]) {
    it(`explains ${key} on a ${kind}`, () => assert.match(messages(kind, { [key]: '1' }).join(), fix));
  }

  it("passes over other people's keys and the GPU plugin's", () => {
    const keys = [
      'example.com/write-bps',
      'not-kube-ration.io/x',
      'kube-ration.io/gpu-model',
      'kube-ration.io/cpus',
    ];
    assert.deepEqual(messages('pod', Object.fromEntries(keys.map((key) => [key, 'x']))), []);
  });

  it('gives no advice about disk keys for a misspelt CPU or GPU key', () => {
    for (const name of ['cpu', 'CPUs', 'numa_exclusive', 'gpu', 'gpu_model'])
      assert.deepEqual(messages('pod', { [`kube-ration.io/${name}`]: '4' }), [], name);
  });

  it('keeps the limit when an edit misspells its key, but not beside the right key', () => {
    const earlier = { [OURS]: '500' };
    const typo = { 'kube-ration.io/write-ipos': '900' };
    assert.equal(read('pod', typo, earlier).settings.get(OURS).value, 500n);
    assert.deepEqual(read('pod', { ...typo, [OURS]: '700' }, earlier).settings.get(OURS), { value: 700n });
  });

  it('reports a bounded number of unknown keys, and still reads the good one after them', () => {
    const flood = Object.fromEntries(
      Array.from({ length: 5000 }, (_, n) => [`kube-ration.io/a${n}`, 'x'.repeat(200)]),
    );
    const { problems, settings } = read('pod', { ...flood, [OURS]: '700' });
    assert.deepEqual([problems.length, settings.get(OURS).value], [8, 700n]);
  });
});

import assert from 'node:assert/strict';
import { readAnnotations } from '../../../blkio-sidecar/policy/annotations.ts';
import { decideLimits } from '../../../blkio-sidecar/policy/limits.ts';
import { decideReservations, diskCapacity } from '../../../blkio-sidecar/policy/reservations.ts';

const RESERVED = 'kube-ration.io/reserved-read-iops';
const MOST = 'kube-ration.io/max-reserved-read-iops';

const read = (kind, annotations, lastGood = {}) =>
  readAnnotations({ kind, name: 'x', volumes: ['data'], annotations }, lastGood);
const sourcesOf = (objects) => ({
  volume: 'data',
  objects: Object.fromEntries(Object.entries(objects).map(([kind, each]) => [kind, read(kind, each)])),
});

describe('what a volume may reserve', () => {
  for (const [what, objects, expected] of [
    ["the class's own", { StorageClass: { [RESERVED]: '200' } }, [200n]],
    ["the class's own, above its maximum", { StorageClass: { [RESERVED]: '200', [MOST]: '50' } }, [200n]],
    ["a claim's, under the maximum", { PVC: { [RESERVED]: '90' }, StorageClass: { [MOST]: '100' } }, [90n]],
    [
      "one volume's, before the pod's and the claim's",
      {
        pod: { [`data.${RESERVED}`]: '10', [RESERVED]: '20' },
        PVC: { [RESERVED]: '30' },
        StorageClass: { [MOST]: 'max' },
      },
      [10n],
    ],
    [
      'the maximum at most',
      { pod: { [RESERVED]: '1k' }, StorageClass: { [MOST]: '100' } },
      [100n, 'OverMaximum'],
    ],
    [
      'nothing under a maximum of 0',
      { pod: { [RESERVED]: '5' }, StorageClass: { [MOST]: '0' } },
      [0n, 'OverMaximum'],
    ],
    [
      'nothing under a bad maximum',
      { pod: { [RESERVED]: '5' }, StorageClass: { [MOST]: 'x' } },
      [0n, 'NotAllowed'],
    ],
    ['nothing with no maximum', { pod: { [RESERVED]: '5' }, StorageClass: {} }, [0n, 'NotAllowed']],
    ['nothing with no class', { pod: { [RESERVED]: '5' } }, [0n, 'NotAllowed']],
    [
      "only the class's own with no maximum",
      { PVC: { [RESERVED]: '900' }, StorageClass: { [RESERVED]: '200' } },
      [200n, 'NotAllowed'],
    ],
    [
      'no more than its limit',
      { pod: { 'kube-ration.io/read-iops': '150' }, StorageClass: { [RESERVED]: '200' } },
      [150n, 'OverLimit'],
    ],
    [
      'nothing if it declines',
      { pod: { [RESERVED]: '0' }, StorageClass: { [RESERVED]: '9', [MOST]: '9' } },
      [],
    ],
  ]) {
    it(`is ${what}`, () => {
      const sources = sourcesOf(objects);
      const decisions = decideReservations(sources, decideLimits(sources, { bps: 0n, iops: 0n }));
      assert.deepEqual(
        decisions.flatMap(({ value, changed }) => (changed ? [value, changed.reason] : [value])),
        expected,
      );
    });
  }

  it("takes a disk's capacity from the class alone", () => {
    const disk = (value) => ({ 'kube-ration.io/disk-read-bps': value });
    const sources = sourcesOf({ pod: disk('1Gi'), StorageClass: disk('2Mi') });
    assert.deepEqual(diskCapacity(sources), { 'read-bps': 2n * 2n ** 20n });
    assert.match(sources.objects.pod.problems[0].message, /only on a StorageClass/);
  });

  for (const [key, text, fix] of [
    [RESERVED, 'max', /not a number/],
    [RESERVED, '-1', /or 0 for none/],
    ['kube-ration.io/disk-read-iops', '19', /no disk does less than 20/],
    ['kube-ration.io/disk-read-iops', 'max', /not a number/],
  ]) {
    it(`refuses ${text} for ${key}, and keeps the last good value`, () => {
      const { settings, problems } = read('StorageClass', { [key]: text }, { [key]: '70' });
      assert.match(problems[0].message, fix);
      assert.equal(settings.get(key).value, 70n);
    });
  }
});

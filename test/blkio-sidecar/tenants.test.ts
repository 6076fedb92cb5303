import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { MAX_NAMED_WATCHES } from '../../blkio-sidecar/targets/claims.ts';
import { MAX_VOLUMES } from '../../blkio-sidecar/targets/storage-pod.ts';
import { eventually } from '../eventually.ts';
import { claimSource, podWithVolumes, putClaim } from '../fakes/storage.ts';
import { useFakeNode } from '../release/fake-node.ts';
import { samples } from '../samples.ts';
import { MI, WRITE_BPS } from './storage-node.ts';

const KI = 2 ** 10;
const CEILING = `7:1 wbps=${3 * MI}`;
const FLOOR = `7:1 rbps=${MI} wbps=${MI} riops=100 wiops=100`;
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));
const missingClaims = (count, prefix = 'c') =>
  Object.fromEntries(times(count, (n) => [`v${n}`, claimSource(`${prefix}${n}`)]));

describe('the sidecar, in a heap of 96 MiB beside a hostile pod', function () {
  this.timeout(120_000);
  let node, sidecar, hostile, requestsBefore;
  let serial = 0;
  const start = async () =>
    (sidecar = await node.start('blkio', [], {
      NODE_OPTIONS: `${node.env.NODE_OPTIONS} --max-old-space-size=96`,
    }));

  useFakeNode(async (fakeNode) => {
    node = fakeNode;
    const annotations = { 'kube-ration.io/max-write-bps': '3Mi' };
    node.api.put({ kind: 'StorageClass', metadata: { name: 'capped', annotations } });
    await start();
  });
  beforeEach(() => {
    [hostile, requestsBefore] = [[], node.api.requests.length];
  });
  afterEach(async () => {
    for (const pod of hostile) node.api.remove(pod);
    await eventually(() => assert.equal(node.api.openWatches, 3));
  });

  /** A running pod that asks for no limit. Its last volume, `data`, is under a ceiling. `change` edits its manifest. */
  function addHostile({ volumes, annotations, onClaim, change = () => undefined } = {}) {
    const name = `hostile-${serial++}`;
    const { claim } = putClaim(node.api, name, { className: 'capped', annotations: onClaim });
    const pod = podWithVolumes({
      ...{ name, nodeName: 'node', uid: randomUUID() },
      annotations: { [WRITE_BPS]: 'max', ...annotations },
      volumes: { ...volumes, data: claimSource(name) },
    });
    change(pod);
    node.runWithVolume(pod);
    node.api.put(pod);
    hostile.push({ kind: 'Pod', metadata: { ...pod.metadata, annotations: {} } });
    return { ...hostile.at(-1), claim };
  }
  const mountsOnlyData = ({ spec }) => (spec.containers[0].volumeMounts = [{ name: 'data' }]);
  const reads = () => node.api.requests.slice(requestsBefore).filter(({ method }) => method === 'GET').length;
  const seriesOf = async ({ metadata }) =>
    samples(await sidecar.metrics(), 'ration_blkio_limit_state', { pod: metadata.name });

  async function neighbourNoticesNothing() {
    const pod = node.addVolumePod(`neighbour-${serial++}`, { onClaim: { [WRITE_BPS]: '10Mi' } });
    await node.holds(pod, `7:1 wbps=${10 * MI}`);
    await eventually(() =>
      assert.deepEqual(
        node.api.events(pod).map(({ reason }) => reason),
        ['IoLimitApplied'],
      ),
    );
    assert.equal(await (await sidecar.get('/readyz')).text(), 'ok\n');
    node.api.remove(pod);
  }

  for (const factor of [1, 10]) {
    const at = factor === 1 ? 'at the bound' : 'at ten times the bound';

    it(`keeps the ceiling of a pod with claims that it does not mount, ${at}`, async () => {
      const pod = addHostile({ volumes: missingClaims(factor * MAX_VOLUMES - 1), change: mountsOnlyData });
      await neighbourNoticesNothing();
      await node.holds(pod, CEILING);
      // A list, a watch and a PV for each of the two pods.
      assert.equal(reads(), 6);
      // 16 volumes by name, the rest as one, and `data`.
      assert.equal((await seriesOf(pod)).length, 18);
    });

    it(`holds a pod that mounts many claims to its ceiling, or else to the floor, ${at}`, async () => {
      const pod = addHostile({ volumes: missingClaims(factor * MAX_VOLUMES - 1) });
      await neighbourNoticesNothing();
      await node.holds(pod, factor === 1 ? CEILING : FLOOR);
      assert.equal(reads(), factor === 1 ? 6 : 3);
      if (factor === 1) return;
      await eventually(() => assert.match(node.api.events(pod)[0].message, /mounts more than 128 PVCs/));
      assert.ok((await seriesOf(pod)).some(({ labels }) => labels.reason === 'TooManyVolumes'));
    });

    it(`has a bounded number of watches for many pods' claims, ${at}`, async () => {
      const perPod = factor * MAX_NAMED_WATCHES.pod - 1;
      const count = factor === 1 ? MAX_NAMED_WATCHES.node / MAX_NAMED_WATCHES.pod + 2 : 4;
      const pods = times(count, (n) => addHostile({ volumes: missingClaims(perPod, `p${n}-`) }));
      for (const pod of pods) await node.holds(pod, CEILING);
      // Those of pods and classes, and one for the namespace.
      await eventually(() =>
        assert.equal(node.api.openWatches, 4 + (factor === 1 ? MAX_NAMED_WATCHES.node : 0)),
      );
      await neighbourNoticesNothing();
    });

    it(`reports a few of the annotations on a pod and its claim, ${at} of the API server`, async () => {
      const bytes = factor * 128 * KI;
      const annotations = {
        ...Object.fromEntries(times(bytes / 32, (n) => [`kube-ration.io/typo-${n}`, '1'])),
        [WRITE_BPS]: `99Mi${' '.repeat(bytes)}x`,
      };
      const pod = addHostile({ annotations, onClaim: annotations });
      await neighbourNoticesNothing();
      await node.holds(pod, CEILING);
      // For each object a bad value and eight unknown keys, and then the limit.
      await eventually(() => assert.equal(node.api.events(pod).length, 19));
    });

    it(`keeps the ceiling of a pod with many containers, ${at} of the API server`, async () => {
      const container = (n) => ({
        name: `c${n}`,
        volumeMounts: [{ name: 'data', mountPath: '/'.padEnd(600, 'a') }],
      });
      const pod = addHostile({
        change: ({ spec }) => spec.containers.push(...times(factor * 2000, container)),
      });
      await neighbourNoticesNothing();
      await node.holds(pod, CEILING);
    });

    it(`follows ${factor * 100} edits in a row to the last`, async () => {
      const pod = addHostile();
      for (let n = factor * 100; n > 0; n--) node.api.annotate(pod, { [WRITE_BPS]: String(2 * MI + n) });
      await neighbourNoticesNothing();
      await node.holds(pod, `7:1 wbps=${2 * MI + 1}`);
    });
  }

  it('asks for no claim whose name cannot exist, and stays ready without a PV that a claim names', async () => {
    for (const [name, phase, volumeName] of [
      ['pending', 'Pending', 'pending'],
      ['lost', 'Lost', 'lost'],
      ['odd', 'Lost', 'a%b'],
    ]) {
      const metadata = { name, namespace: 'shop' };
      node.api.put({
        kind: 'PersistentVolumeClaim',
        metadata,
        spec: { volumeName },
        status: { phase },
      });
    }
    const names = ['x'.repeat(MI), 'a,metadata.name!=b', 'pending', 'lost', 'odd'];
    const pod = addHostile({
      volumes: Object.fromEntries(names.map((name, n) => [`v${n}`, claimSource(name)])),
    });
    await node.holds(pod, CEILING);
    await neighbourNoticesNothing();
    const asked = JSON.stringify(node.api.requests.slice(requestsBefore));
    assert.match(asked, /persistentvolumes\/lost/);
    assert.doesNotMatch(asked, /xxx|!=|persistentvolumes\/(pending|a)/);
  });

  it("takes pods of etcd's 1.5 MiB and of ten times that, from a watch and from a list too large to parse whole", async () => {
    const addLarge = (mebibytes) =>
      addHostile({ change: ({ spec }) => (spec.containers[0].args = ['x'.repeat(mebibytes * MI)]) });
    for (const pod of [1.5, 15].map(addLarge)) await node.holds(pod, CEILING);
    await neighbourNoticesNothing();
    await sidecar.stop();
    const pods = [15, 15, 15].map(addLarge);
    await start();
    for (const pod of pods) await node.holds(pod, CEILING);
    await neighbourNoticesNothing();
  });
});

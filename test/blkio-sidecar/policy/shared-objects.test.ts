import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { sampleValue } from '../../samples.ts';
import { useScratch } from '../../scratch.ts';
import { MI, storageNode, WRITE_BPS } from '../storage-node.ts';

const MAX_WRITE_BPS = 'kube-ration.io/max-write-bps';
const IN_CLASS = { data: { device: '7:1', className: 'fast' } };
const wbps = (mebibytes, device = '7:1') => `${device} wbps=${mebibytes * MI}`;

describe("administrators' objects as sources of limits", () => {
  const scratch = useScratch();
  let node;
  beforeEach(async () => {
    node = await storageNode(scratch);
  });

  const put = (kind, name, annotations, parameters) =>
    node.api.put({ kind, metadata: { name, annotations }, parameters });
  const choose = (pod, name) =>
    node.api.update(pod.claims.data, ({ spec }) => (spec.volumeAttributesClassName = name));
  const refuse = (pattern, status) =>
    (node.api.failWith = ({ path }) => (pattern.test(path) ? status : undefined));
  /** Waits for the limit, and for an Event that names where it came from. */
  async function decided(pod, mebibytes, source) {
    await node.holds(pod, wbps(mebibytes));
    const expected = `volume "data" on 7:1: write-bps ${mebibytes}Mi (${source})`;
    await eventually(() => assert.equal(node.api.events(pod).at(-1).message, expected));
  }

  it('follows each source live, in the order of precedence, and names it', async () => {
    const fast = put('StorageClass', 'fast', {}, { [WRITE_BPS]: '2Mi', type: 'gp3' });
    const gold = put('VolumeAttributesClass', 'gold', {}, { [WRITE_BPS]: '5Mi', iops: '3000' });
    await node.start();
    const pod = node.addPod({ volumes: IN_CLASS });
    await decided(pod, 2, `StorageClass fast parameter ${WRITE_BPS}`);
    node.api.annotate(fast, { [WRITE_BPS]: '3Mi' });
    await decided(pod, 3, `StorageClass fast ${WRITE_BPS}`);
    const shop = put('Namespace', 'shop', { [WRITE_BPS]: '4Mi' });
    put('Namespace', 'other', { [MAX_WRITE_BPS]: '1Mi' });
    await decided(pod, 4, `Namespace shop ${WRITE_BPS}`);
    assert.ok(!node.api.requests.some(({ path }) => path.includes('volumeattributesclasses')));
    choose(pod, 'gold');
    await decided(pod, 5, `VolumeAttributesClass gold parameter ${WRITE_BPS}`);
    node.api.annotate(gold, { [WRITE_BPS]: '6Mi' });
    await decided(pod, 6, `VolumeAttributesClass gold ${WRITE_BPS}`);
    node.api.annotate(pod.claims.data, { [WRITE_BPS]: '20Mi' });
    await decided(pod, 20, `PVC db-0-data ${WRITE_BPS}`);

    node.api.annotate(shop, { [MAX_WRITE_BPS]: '9Mi' });
    await decided(pod, 9, `Namespace shop ${MAX_WRITE_BPS}`);
    node.api.annotate(fast, { [MAX_WRITE_BPS]: '8Mi' });
    await decided(pod, 8, `StorageClass fast ${MAX_WRITE_BPS}`);
    node.api.annotate(shop, { [MAX_WRITE_BPS]: '7Mi' });
    await decided(pod, 7, `Namespace shop ${MAX_WRITE_BPS}`);
    node.api.remove(shop);
    await decided(pod, 8, `StorageClass fast ${MAX_WRITE_BPS}`);
  });

  it("lifts a limit that goes from the Namespace, which an inline volume's pod cannot", async () => {
    const shop = put('Namespace', 'shop', { [MAX_WRITE_BPS]: '9Mi' });
    const volumes = { data: { device: '7:1', source: { csi: { driver: 'disk.example.com' } } } };
    const pod = node.addPod({ annotations: { [WRITE_BPS]: 'max' }, volumes });
    await node.start();
    await node.holds(pod, wbps(9));
    node.api.annotate(shop, { [MAX_WRITE_BPS]: null });
    await node.holds(pod);
    await node.said(pod, 'IoLimitApplied', 'IoLimitLifted');
  });

  it("keeps a Namespace's last good ceiling for its first pod, and through a restart", async () => {
    const shop = put('Namespace', 'shop', { [MAX_WRITE_BPS]: '9Mi', [WRITE_BPS]: '30Mi' });
    const first = await node.start();
    await eventually(() => assert.ok(node.api.openWatches >= 3));
    node.api.annotate(shop, { [MAX_WRITE_BPS]: '9Mb' });
    const pod = node.addPod();
    await node.holds(pod, wbps(9));
    await eventually(() =>
      assert.match(
        node.api.events(pod).find(({ reason }) => reason === 'IoLimitInvalid').message,
        /^Namespace shop annotation kube-ration.io\/max-write-bps: "9Mb": it may mean bits.*9Mi, stays/,
      ),
    );
    await first.stop();
    await node.start();
    await node.holds(node.addPod({ name: 'db-1' }), wbps(9));
    assert.deepEqual(node.rules(pod), [wbps(9)]);
  });

  it('warns of a bad parameter, and of a key that its object does not take', async () => {
    put(
      'StorageClass',
      'fast',
      { [WRITE_BPS]: '-1' },
      { [WRITE_BPS]: '2Mi', 'kube-ration.io/read-bsp': '1' },
    );
    put('Namespace', 'shop', { 'kube-ration.io/reserved-write-bps': '1Mi' });
    const pod = node.addPod({ volumes: IN_CLASS });
    await node.start();
    await node.holds(pod, wbps(2));
    const said = await node.said(pod, 'IoLimitInvalid', 'IoLimitInvalid', 'IoLimitInvalid', 'IoLimitApplied');
    assert.match(said[0], /^Namespace shop annotation kube-ration.io\/reserved-write-bps.*works only on/);
    assert.match(
      said[1],
      /^StorageClass fast parameter kube-ration.io\/read-bsp.*write kube-ration.io\/read-bps/,
    );
    assert.match(said[2], /^StorageClass fast annotation kube-ration.io\/write-bps: "-1".*2Mi, stays/);
  });

  it('reads VolumeAttributesClasses as beta where there is no v1', async () => {
    put('VolumeAttributesClass', 'gold', { [WRITE_BPS]: '5Mi' });
    refuse(/v1\/volumeattributesclasses/, 404);
    const pod = node.addPod({ annotations: {} });
    choose(pod, 'gold');
    await node.start();
    await decided(pod, 5, `VolumeAttributesClass gold ${WRITE_BPS}`);
    assert.equal(node.api.events(pod).length, 1);
  });

  for (const [status, why] of [
    [404, /does not serve that API/],
    [403, /HTTP 403/],
  ]) {
    it(`goes on with the other sources, and says so, if VolumeAttributesClasses get ${status}`, async () => {
      put('Namespace', 'shop', { [WRITE_BPS]: '4Mi' });
      refuse(/volumeattributesclasses/, status);
      const pod = node.addPod();
      choose(pod, 'gold');
      const sidecar = await node.start();
      await node.holds(pod, wbps(4));
      const [warning] = await node.said(pod, 'IoLimitPending', 'IoLimitApplied');
      assert.match(warning, /unread in VolumeAttributesClass gold/);
      assert.match(warning, why);
      await eventually(async () => assert.equal((await sidecar.get('/readyz')).status, 200));
    });
  }

  it('stays ready without the right to read Namespaces, says so, and lifts nothing', async () => {
    const shop = put('Namespace', 'shop', { [MAX_WRITE_BPS]: '9Mi' });
    const pod = node.addPod();
    const first = await node.start();
    await node.holds(pod, wbps(9));
    await first.stop();

    refuse(/namespaces$/, 403);
    const sidecar = await node.start();
    const readable = async () => sampleValue(await sidecar.metrics(), 'ration_blkio_namespaces_readable');
    const { message } = await sidecar.volume({ state: 'pending', reason: 'Stale' });
    assert.match(message, /changes to Namespace shop go unseen.*403/);
    node.api.annotate(pod, { [WRITE_BPS]: '20Mi', 'kube-ration.io/read-bps': '3Mi' });
    await node.holds(pod, `7:1 rbps=${3 * MI} wbps=${9 * MI}`);
    await node.said({ metadata: { name: 'here' } }, 'IoPolicyUnreadable');
    assert.equal((await sidecar.get('/readyz')).status, 200);
    assert.match((await sidecar.report()).status.caveats.join(), /Namespaces go unread.*403/);
    assert.equal(await readable(), 0);

    node.api.annotate(shop, { [MAX_WRITE_BPS]: '8Mi' });
    node.api.failWith = undefined;
    await node.holds(pod, `7:1 rbps=${3 * MI} wbps=${8 * MI}`);
    assert.equal(await readable(), 1);
  });
});

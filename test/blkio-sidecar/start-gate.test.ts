import assert from 'node:assert/strict';
import { dirname, join } from 'node:path';
import sinon from 'sinon';
import { eventually } from '../eventually.ts';
import { useScratch, writeTree } from '../scratch.ts';
import { NriRuntime } from '../fakes/nri-runtime.ts';
import { timeSkipper } from '../fakes/skipped-time.ts';
import { sampleValue } from '../samples.ts';
import { MI, storageNode, WRITE_BPS } from './storage-node.ts';

const annotations = { [WRITE_BPS]: '5Mi' };

describe('the sidecar as an NRI plugin', () => {
  const scratch = useScratch();
  let node, nri;

  beforeEach(async () => {
    node = await storageNode(scratch);
    nri = await NriRuntime.listen(join(node.tree.root, 'nri.sock'), node.runtime);
    scratch.defer(() => nri.stop());
  });

  async function start(options) {
    const sidecar = await node.start({ nriSocket: nri.socketPath, ...options });
    await eventually(() => assert.ok(nri.plugin));
    return sidecar;
  }
  const create = (pod) => nri.event('CreateContainer', pod.container);
  const noteDriver = (pod, driverName) =>
    writeTree(dirname(node.tree.volumePath(pod, `pv-${pod.metadata.name}-data`)), {
      'vol_data.json': JSON.stringify({ driverName }),
    });

  const warnings = (pod, ...patterns) =>
    eventually(() => {
      const found = node.api.events(pod).filter(({ message }) => /starts without/.test(message));
      assert.deepEqual(
        found.map(({ type, reason }) => `${type} ${reason}`),
        patterns.map(() => 'Warning IoLimitPending'),
      );
      found.forEach(({ message }, index) => assert.match(message, patterns[index]));
    });
  const createAndStart = async (pod) => {
    await create(pod);
    await nri.event('StartContainer', pod.container);
  };

  it('refuses a creation while waiting can help, and has the limit set when it agrees', async () => {
    const pod = node.addPod({ annotations });
    node.tree.kernel.ignoredDevices.add('7:1');
    await (await start()).volume({ reason: 'ReadBackDiffers' });
    await assert.rejects(
      create(pod),
      /io-limits: cannot limit volume "data": .*does not hold what was written/,
    );
    node.tree.kernel.ignoredDevices.clear();
    await create(pod);
    assert.deepEqual(node.rules(pod), [`7:1 wbps=${5 * MI}`]);
  });

  it('lets a container start at once, with one Warning, where the sidecar lacks a host mount', async () => {
    const pod = node.addPod({ annotations, volumes: { data: {} } });
    await (await start()).volume({ reason: 'MountInvisible' });
    for (let restart = 0; restart < 2; restart++) await createAndStart(pod);
    await warnings(pod, /cannot limit volume "data": .*check --kubelet-root/);
  });

  it('refuses a pod for 30 s, never fails a start, and then warns', async () => {
    const skip = timeSkipper(scratch);
    const [held, created] = ['held', 'created'].map((name) => node.addPod({ name, annotations }));
    node.api.failWith = ({ method }) => (method === 'GET' ? 503 : undefined);
    await start();
    await assert.rejects(create(held), /not known yet: cannot read this node's pods/);
    await nri.event('StartContainer', created.container);
    await warnings(created, /IO limits are not known yet/);
    skip(15_000);
    await assert.rejects(create(held), /not known yet/);
    skip(15_000);
    await createAndStart(held);
    await warnings(held, /IO limits are not known yet/);
  });

  it('waits for a hung write only once, and only for the pod that has the limit', async () => {
    nri.identity.requestTimeoutMs = 200;
    const [limited, free] = [node.addPod({ annotations }), node.addPod({ name: 'free' })];
    const hung = {};
    const writes = sinon
      .stub(node.tree.kernel, 'writeLine')
      .returns(new Promise((resolve) => (hung.end = resolve)));
    await start();
    scratch.defer(() => hung.end());
    await eventually(() => assert.ok(writes.called));
    await assert.rejects(create(limited), /not written in the time that the runtime allows/);
    // With this limit, a hook that waited would outlast the test.
    await nri.call('Configure', { ...nri.identity, requestTimeoutMs: 3_600_000 });
    await nri.event('StartContainer', limited.container);
    await createAndStart(free);
    await warnings(limited, /not written in the time/);
    await warnings(free);
  });

  it("holds a pod that had its claim's limit before a restart, and no pod that asks for nothing", async () => {
    const limited = node.addPod({ volumes: { data: { device: '7:1', annotations } } });
    const free = node.addPod({ name: 'free' });
    const first = await start();
    await first.volume({ state: 'applied' });
    await first.stop();
    await eventually(() => assert.equal(nri.plugin, undefined));
    for (const unreadable of [/pods/, /persistentvolumeclaims/]) {
      node.api.failWith = ({ method, path }) => (method === 'GET' && unreadable.test(path) ? 503 : undefined);
      const sidecar = await start();
      await eventually(() =>
        assert.rejects(create(limited), unreadable.test('pods') ? /node's pods/ : /PVC/),
      );
      await createAndStart(free);
      await sidecar.stop();
      await eventually(() => assert.equal(nri.plugin, undefined));
    }
    await warnings(free);
  });

  it("falls back on carina's numbers before the pod's status shows a container", async () => {
    const attributes = { 'carina.storage.io/major': '7', 'carina.storage.io/minor': '2' };
    const pod = node.addPod({ annotations, volumes: { data: { attributes } } });
    node.api.put({ kind: 'Pod', metadata: pod.metadata, spec: pod.spec, status: { phase: 'Pending' } });
    const sidecar = await start();
    await sidecar.volume({ reason: 'NotMounted' });
    await create(pod);
    assert.deepEqual(node.rules(pod), [`7:2 wbps=${5 * MI}`]);
  });

  it('lets a container start whose limit can never be set', async () => {
    const pod = node.addPod({ annotations, volumes: { data: { device: '0:55', fsType: 'nfs4' } } });
    await (await start()).volume({ state: 'unsupported' });
    await create(pod);
    await nri.event('StartContainer', pod.container);
  });

  it("limits a container that runs outside its pod's cgroup before it starts", async () => {
    const pod = node.addPod({ annotations });
    await (await start()).volume({ state: 'applied' });
    const stray = node.runtime.add(pod, 'stray', { state: 'created' });
    stray.cgroupsPath = `/system.slice/${stray.id}`;
    node.tree.cgroup(stray.cgroupsPath);
    await nri.event('StartContainer', stray);
    assert.deepEqual(node.rules({ cgroup: stray.cgroupsPath }), [`7:1 wbps=${2.5 * MI}`]);
  });

  it('with no API server, refuses only pods that ask for a limit and have a managed volume on a device', async () => {
    const [ours, theirs, nameless] = ['ours', 'theirs', 'nameless'].map((name) =>
      node.addPod({ name, annotations }),
    );
    noteDriver(ours, 'disk.example.com');
    noteDriver(theirs, 'other.example.com');
    const shared = node.addPod({
      name: 'shared',
      annotations,
      volumes: { data: { device: '0:55', fsType: 'nfs4' } },
    });
    const plain = node.addPod({ name: 'plain', annotations, volumes: {} });
    const raw = node.addPod({ name: 'raw', annotations: { [`raw.${WRITE_BPS}`]: '5Mi' }, volumes: {} });
    writeTree(node.tree.kubeletRoot, {
      [`pods/${raw.metadata.uid}/volumeDevices/kubernetes.io~csi/pv-raw`]: '',
      'plugins/kubernetes.io/csi/volumeDevices/pv-raw/data/vol_data.json':
        '{"driverName":"disk.example.com"}',
    });
    await node.api.close();
    await start({ drivers: ['disk.example.com'] });
    for (const pod of [ours, nameless, raw])
      await assert.rejects(create(pod), /IO limits are not known yet: cannot read this node's pods/);
    for (const pod of [theirs, shared, plain]) await create(pod);
  });

  it('refuses a pod whose claim it cannot read, whatever its other volumes are called', async () => {
    const volumes = {
      data: { source: { persistentVolumeClaim: { claimName: 'unseen' } } },
      'pv-unseen': { source: { emptyDir: {} } },
    };
    const pod = node.addPod({ annotations, volumes });
    node.tree.mount(node.tree.volumePath(pod, 'pv-unseen'), { device: '7:1' });
    await start();
    await eventually(() => assert.rejects(create(pod), /not known yet: PVC unseen does not exist/));
  });

  it('shows in its status and in a metric whether NRI is in use', async () => {
    const sidecar = await start();
    const hooks = async () => (await sidecar.report()).status.hooks;
    assert.equal((await hooks()).transport, 'nri');
    const connected = async (agent = sidecar) =>
      sampleValue(await agent.metrics(), 'ration_blkio_nri_connected');
    assert.equal(await connected(), 1);
    nri.stop();
    await eventually(async () =>
      assert.deepEqual((await hooks()).lost, ["a container's first IO can come before its limit"]),
    );
    assert.equal(await connected(), 0);
    await sidecar.stop();
    assert.doesNotMatch(await (await node.start()).metrics(), /^ration_blkio_nri_connected /m);
  });
});

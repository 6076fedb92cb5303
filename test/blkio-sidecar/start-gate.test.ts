import assert from 'node:assert/strict';
import { dirname, join } from 'node:path';
import { eventually } from '../eventually.ts';
import { useScratch, writeTree } from '../scratch.ts';
import { NriRuntime } from '../fakes/nri-runtime.ts';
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

  it('refuses a creation while a limit cannot be set, and has it set when it agrees', async () => {
    const pod = node.addPod({ annotations, volumes: { data: {} } });
    const sidecar = await start();
    await sidecar.volume({ state: 'pending' });
    await assert.rejects(create(pod), /io-limits: cannot limit volume "data" yet: .*check --kubelet-root/);
    node.tree.mount(node.tree.volumePath(pod, 'pv-db-0-data'), { device: '7:1' });
    await create(pod);
    assert.deepEqual(node.rules(pod), [`7:1 wbps=${5 * MI}`]);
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

  it('with no API server, refuses only pods that have a managed volume on a device', async () => {
    const [ours, theirs, nameless] = ['ours', 'theirs', 'nameless'].map((name) => node.addPod({ name }));
    noteDriver(ours, 'disk.example.com');
    noteDriver(theirs, 'other.example.com');
    const shared = node.addPod({ name: 'shared', volumes: { data: { device: '0:55', fsType: 'nfs4' } } });
    const plain = node.addPod({ name: 'plain', volumes: {} });
    const raw = node.addPod({ name: 'raw', volumes: {} });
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
    const pod = node.addPod({ volumes });
    node.tree.mount(node.tree.volumePath(pod, 'pv-unseen'), { device: '7:1' });
    await start();
    await eventually(() => assert.rejects(create(pod), /not known yet: PVC unseen does not exist/));
  });

  it('shows in its status whether NRI is in use', async () => {
    const sidecar = await start();
    const hooks = async () => (await sidecar.report()).status.hooks;
    assert.equal((await hooks()).transport, 'nri');
    nri.stop();
    await eventually(async () =>
      assert.deepEqual((await hooks()).lost, ["a container's first IO can come before its limit"]),
    );
  });
});

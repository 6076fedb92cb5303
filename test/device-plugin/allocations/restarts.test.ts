import assert from 'node:assert/strict';
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { CORE, gpu, MEMORY } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe('the GPU agent across restarts', () => {
  const node = useSimulatedNode();
  const stateFile = () => join(node.stateDir, 'gpu/placements.json');
  let pod, uuid;

  // The pod ends up alone on the second GPU, where no fresh placement would put it.
  beforeEach(async () => {
    await node.startAgent();
    const earlier = await node.admit('earlier', gpu(60, 4));
    pod = await node.admit('pod', gpu(60, 4));
    uuid = await node.gpuOf(pod);
    assert.equal(uuid, node.driver.gpus[1].uuid);
    node.api.remove(earlier);
    await node.granted('pod');
    await eventually(() => assert.equal(node.specs().length, 1));
  });

  it("removes a spec that a killed agent had half written, and nobody else's file", async () => {
    const [ours, theirs] = ['.kube-ration-t0000000000000a-0123456789ab.json.tmp', '.other.json.tmp'];
    for (const name of [ours, theirs]) writeFileSync(join(node.cdiDir, name), '{');
    await node.gpuOf(await node.admit('next', gpu(10, 4)));
    assert.deepEqual(
      readdirSync(node.cdiDir).filter((name) => name.endsWith('.tmp')),
      [theirs],
    );
  });

  it('registers again after each restart of kubelet, however quick', async () => {
    for (let round = 0; round < 5; round++) {
      await node.kubelet.restart();
      if (round % 2) await node.kubelet.restart();
      await node.kubelet.waitForResources(CORE, MEMORY);
    }
    await eventually(async () => assert.equal(await node.gpuOf(pod), uuid));
  });

  it('registers again from memory, with the driver, the runtime and the API server all out of reach', async () => {
    const ids = node.kubelet.devices(CORE);
    rmSync(node.driver.root, { recursive: true });
    node.runtime.hang = true;
    node.api.failWith = 503;
    await node.kubelet.restart();
    await node.kubelet.waitForResources(CORE, MEMORY);
    assert.deepEqual(node.kubelet.devices(CORE), ids);
    node.runtime.hang = false;
  });

  it('registers again when kubelet drops a stream, or a socket is deleted', async () => {
    node.kubelet.disconnect(CORE);
    await node.kubelet.waitForResources(CORE);
    const count = node.kubelet.registrations.length;
    const { endpoint } = node.kubelet.registrations.findLast((each) => each.resourceName === MEMORY);
    rmSync(join(node.kubelet.folder, endpoint));
    await eventually(() =>
      assert.deepEqual(
        node.kubelet.registrations.slice(count).map((each) => each.resourceName),
        [MEMORY],
      ),
    );
  });

  it('is not ready while kubelet and its folder are gone, and recovers', async () => {
    await node.kubelet.stop();
    rmSync(node.kubelet.folder, { recursive: true });
    await node.readiness(/cannot reach kubelet at .*kubelet.sock/);
    await node.kubelet.restart();
    await node.ready();
    await node.granted('pod');
  });

  it('leaves specs untouched by its own restart, and repeats no Event', async () => {
    const written = () =>
      node.specs().map((name) => statSync(join(node.cdiDir, name), { bigint: true }).ctimeNs);
    const before = written();
    await node.agent.stop();
    assert.equal((await node.kubelet.start(pod, 'main', { preStart: false })).env.RATION_GPU_UUIDS, uuid);
    await node.startAgent();
    assert.equal(await node.gpuOf(pod), uuid);
    await node.agent.stop();
    assert.deepEqual(written(), before);
    assert.equal(node.api.events(pod).length, 1);
  });

  it('frees the share of a pod that was deleted while it was down', async () => {
    await node.agent.stop();
    node.api.remove(pod);
    await node.startAgent();
    await node.granted();
    await eventually(() => assert.deepEqual(node.specs(), []));
  });

  it('frees nothing and restarts containers when it starts without the API server', async () => {
    await node.agent.stop();
    node.api.failWith = 503;
    node.agent = await node.launch();
    await node.readiness(/^pods: .*503.*\n$/);
    await node.kubelet.waitForResources(CORE, MEMORY);
    assert.equal(await node.gpuOf(pod), uuid);
  });

  it('writes the same GPU again after a reboot has emptied the CDI folder', async () => {
    await node.agent.stop();
    rmSync(node.cdiDir, { recursive: true });
    await node.kubelet.restart();
    await node.startAgent();
    assert.equal(await node.gpuOf(pod), uuid);
  });

  it('writes a spec again that has gone when its container restarts', async () => {
    rmSync(node.cdiDir, { recursive: true });
    assert.equal(await node.gpuOf(pod), uuid);
  });

  it('learns placements back from the specs when its state is lost', async () => {
    await node.agent.stop();
    rmSync(node.stateDir, { recursive: true });
    await node.startAgent();
    assert.equal(await node.gpuOf(pod), uuid);
    assert.deepEqual(
      (await node.status()).gpus.map(({ coreGranted }) => coreGranted),
      [0, 60],
    );
  });

  for (const listed of [true, false]) {
    it(`keeps the room of a deleted pod that still runs when its state is lost, and kubelet ${listed ? 'lists' : 'has dropped'} it`, async () => {
      node.tree.container(node.runtime, pod, 'main', [4242]);
      await node.agent.stop();
      rmSync(stateFile());
      node.api.remove(pod);
      if (!listed) rmSync(join(node.kubelet.folder, 'kubelet_internal_checkpoint'));
      await node.startAgent();
      const allocated = async () => (await node.status()).gpus.map(({ coreGranted }) => coreGranted);
      assert.deepEqual(await allocated(), [0, 60]);

      node.runtime.containers.clear();
      await eventually(async () => assert.deepEqual([await allocated(), node.specs()], [[0, 0], []]));
    });
  }

  it('registers with nothing free, and restarts containers, when it starts without a driver', async () => {
    await node.agent.stop();
    node.driver.setFault('unloaded');
    node.agent = await node.launch();
    await node.allocatable(60, 4);
    await node.kubelet.restart();
    await node.allocatable(60, 4);
    assert.deepEqual(node.kubelet.devices(CORE).sort(), node.kubelet.assignedTo(pod, CORE).sort());
    assert.equal(await node.gpuOf(pod), uuid);
    node.driver.setFault();
    await node.allocatable(200, 124);
  });

  it('registers before NVML answers, marks nothing unhealthy, and places a pod that comes meanwhile', async () => {
    await node.agent.stop();
    await node.kubelet.restart();
    node.driver.setFault('hang');
    node.agent = await node.launch();
    await node.allocatable(200, 124);
    await node.kubelet.restart();
    await node.allocatable(200, 124);
    const early = await node.admit('early', gpu(60, 4));
    const starting = node.gpuOf(early);
    node.driver.setFault();
    assert.equal(await starting, node.driver.gpus[0].uuid);
    await node.eventsOf(early, 'GpuShareGranted');
  });

  it('serves the other GPUs when it starts while one hangs, and takes that one back', async () => {
    await node.agent.stop();
    node.driver.setFault('hang 0');
    await node.startAgent({ nvmlTimeoutMs: 2000, sampleMs: 30, recoveryMs: 100 });
    await node.allocatable(100, 62);
    assert.equal(await node.gpuOf(pod), uuid);
    node.driver.setFault();
    await node.allocatable(200, 124);
  });

  it('sets a corrupt state file aside, and learns placements back from the specs', async () => {
    await node.agent.stop();
    writeFileSync(stateFile(), 'garbage');
    await node.startAgent();
    await node.granted('pod');
    assert.equal(await node.gpuOf(pod), uuid);
    assert.equal(readFileSync(`${stateFile()}.corrupt`, 'utf8'), 'garbage');
    assert.match(readFileSync(stateFile(), 'utf8'), new RegExp(uuid));
  });

  it('is ready to take over from an older agent, and does so only when that has stopped', async () => {
    const count = node.kubelet.registrations.length;
    const next = await node.launch();
    await eventually(() => assert.ok(next.log.lines.some(({ msg }) => /waiting for another/.test(msg))));
    await eventually(async () => assert.equal((await next.get('/readyz')).body, 'ok\n'));
    assert.equal(node.kubelet.registrations.length, count);
    await node.agent.stop();
    node.agent = next;
    await next.launched;
    await node.ready();
    assert.equal(await node.gpuOf(pod), uuid);
  });

  it('saves the documented format', () => {
    const { kind, version, data } = JSON.parse(readFileSync(stateFile(), 'utf8').split('\n')[1]);
    const token = /^kube-ration-(.*)\.json$/.exec(node.specs()[0])[1];
    const containers = [
      { name: 'main', role: 'app', token, gpus: [{ uuid, core: 60, memoryBytes: 2 ** 30 }] },
    ];
    assert.deepEqual([kind, version], ['gpu-placements', 1]);
    assert.deepEqual(data, { pods: [{ uid: pod.metadata.uid, namespace: 'shop', name: 'pod', containers }] });
  });
});

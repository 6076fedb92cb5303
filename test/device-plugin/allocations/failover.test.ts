import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { gpu } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const OPTIONS = { sampleMs: 50, standInDir: new URL('../../../dist/native', import.meta.url).pathname };

describe('a container whose GPU has failed', () => {
  const node = useSimulatedNode();
  let first, second;

  beforeEach(async () => {
    [first, second] = node.driver.gpus.map(({ uuid }) => uuid);
    await node.startAgent(OPTIONS);
  });

  /** A pod whose container runs. */
  async function run(...args) {
    const pod = await node.admit(...args);
    const started = await node.kubelet.start(pod);
    return { pod, started, container: node.runtime.add(pod, 'main') };
  }
  async function failFirst(pod) {
    node.driver.raiseXid(0, 48);
    await node.eventsOf(pod, 'GpuShareGranted', 'GpuUnhealthy');
  }
  const coreGranted = async () => (await node.status()).gpus.map((each) => each.coreGranted);

  it('keeps its room while it runs, and restarts on a healthy GPU with the same share', async () => {
    const annotations = { 'kube-ration.io/gpu-core-limit': '80' };
    const { pod, started, container } = await run('server', gpu(30, 8), { annotations });
    assert.equal(started.env.RATION_GPU_UUIDS, first);
    await failFirst(pod);
    await assert.rejects(node.kubelet.start(pod), /GpuUnhealthy/);
    assert.deepEqual(await coreGranted(), [30, 0]);

    container.state = 'exited';
    const { env, mounts, devices } = await node.kubelet.start(pod);
    assert.deepEqual(env, JSON.parse(JSON.stringify(started.env).replaceAll(first, second)));
    assert.deepEqual(await coreGranted(), [0, 30]);
    assert.ok(mounts.some(({ hostPath }) => hostPath.includes(second)));
    assert.doesNotMatch(JSON.stringify([mounts, devices]), RegExp(`${first}|/nvidia0"`));
    const folder = mounts.find(({ containerPath }) => containerPath === '/etc/kube-ration').hostPath;
    assert.match(readFileSync(join(folder, 'limits'), 'utf8'), /^core 30\ncore-limit 80$/m);

    const messages = await node.eventsOf(pod, 'GpuShareGranted', 'GpuUnhealthy', 'GpuShareMoved');
    assert.match(messages[2], RegExp(`"main" has moved from ${first} to ${second}`));
    // A restarted kubelet fails a pod that holds an unhealthy ID.
    await eventually(() => {
      const core = 'kube-ration.io/gpu-core';
      const healthy = node.kubelet.devices(core);
      assert.ok(node.kubelet.assignedTo(pod, core).every((id) => healthy.includes(id)));
    });
  });

  it('is moved before kubelet asks, which it does not just after its own restart', async () => {
    const pod = await node.admit('server', gpu(30, 8));
    await node.granted('server');
    const container = node.runtime.add(pod, 'main');
    await failFirst(pod);
    container.state = 'exited';
    await node.eventsOf(pod, 'GpuShareGranted', 'GpuUnhealthy', 'GpuShareMoved');
    assert.equal((await node.kubelet.start(pod, 'main', { preStart: false })).env.RATION_GPU_UUIDS, second);
  });

  it('is not moved while the runtime may be creating it, or does not answer', async () => {
    const pod = await node.admit('server', gpu(30, 8));
    await node.kubelet.start(pod);
    await failFirst(pod);
    assert.deepEqual(await coreGranted(), [30, 0]);
    await node.runtime.stop();
    await assert.rejects(node.kubelet.start(pod), /GpuUnhealthy/);
    assert.deepEqual(await coreGranted(), [30, 0]);
  });

  it('stays on the GPU that its pod names, and says why', async () => {
    const annotations = { 'kube-ration.io/gpu-uuid': first };
    const { pod, container } = await run('pinned', gpu(30, 8), { annotations });
    await failFirst(pod);
    container.state = 'exited';
    await assert.rejects(node.kubelet.start(pod), /GpuUnhealthy.*cannot move.*its annotations allow/);
  });

  it('keeps to its anti-affinity, and is told when an edit has made that unreadable', async () => {
    const key = 'kube-ration.io/gpu-anti-affinity';
    const replica = { annotations: { [key]: 'app=server' }, metadata: { labels: { app: 'server' } } };
    const { pod, container } = await run('one', gpu(30, 8), replica);
    const other = await run('two', gpu(30, 8), replica);
    await failFirst(pod);
    container.state = 'exited';
    await assert.rejects(node.kubelet.start(pod), /cannot move.*app=server/);
    node.api.annotate(other.pod, { [key]: 'app in server' });
    const messages = await node.eventsOf(other.pod, 'GpuShareGranted', 'GpuAnnotationIgnored');
    assert.match(messages[1], /label selector/);
  });

  it('waits for room, and gets it before a pod that has not run yet', async () => {
    const { pod, container } = await run('server', gpu(60, 8));
    const neighbour = await run('neighbour', gpu(60, 8));
    const waiting = await node.admit('waiting', gpu(60, 8));
    await failFirst(pod);
    container.state = 'exited';
    await assert.rejects(node.kubelet.start(pod), /GpuUnhealthy.*cannot move.*has room/);

    neighbour.container.state = 'exited';
    node.api.remove(neighbour.pod);
    await node.granted('server');
    assert.equal(await node.gpuOf(pod), second);
    await assert.rejects(node.kubelet.start(waiting), /NoRoom/);
  });

  it("restarts although its pod's other container lives on", async () => {
    const init = [{ limits: gpu(20, 4), restartPolicy: 'Always' }];
    const { pod, container } = await run('pair', gpu(30, 8), { init });
    node.runtime.add(pod, 'init-0');
    await failFirst(pod);
    container.state = 'exited';
    assert.equal(await node.gpuOf(pod), second);
    assert.deepEqual(await coreGranted(), [20, 30]);
    await assert.rejects(node.kubelet.start(pod, 'init-0'), /GpuUnhealthy/);
  });

  it('starts on neither GPU until the move is saved, and moves after a restart of the agent', async () => {
    const { pod, container } = await run('server', gpu(30, 8));
    await failFirst(pod);
    const obstacle = join(node.stateDir, 'gpu/.placements.json.tmp');
    mkdirSync(obstacle);
    container.state = 'exited';
    await assert.rejects(node.kubelet.start(pod), /WriteFailed/);
    await assert.rejects(node.kubelet.start(pod, 'main', { preStart: false }), /unresolvable/);

    await node.agent.stop();
    rmSync(obstacle, { recursive: true });
    await node.startAgent(OPTIONS);
    assert.equal(await node.gpuOf(pod), second);
    assert.deepEqual(await coreGranted(), [0, 30]);
  });
});

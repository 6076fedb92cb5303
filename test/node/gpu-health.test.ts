import assert from 'node:assert/strict';
import { gpu, MIB } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { holdCommand } from '../fake-driver/build.ts';
import { sampleValue } from '../samples.ts';
import { useGpuNode } from './gpu-node.ts';
import { restartKubeletWithPodsHeld } from './held-pods.ts';

describe('a failing GPU on a real node', () => {
  const node = useGpuNode({ args: ['--sample-seconds', '1', '--recovery-seconds', '2'] });
  afterEach(() => node.driver.setFault());

  it('becomes unhealthy and returns, while the pods on the other run on, through a restart of kubelet too', async () => {
    const { lab, driver, agent } = node;
    const self = { kind: 'Node', metadata: { name: lab.nodeName } };
    const on = (index, name, rest) =>
      node.start({
        name,
        annotations: { 'kube-ration.io/gpu-uuid': driver.gpus[index].uuid },
        limits: gpu(60, 200),
        command: holdCommand(100),
        ...rest,
      });
    // A restarted kubelet checks the IDs of a finished init container, and fails its pod if one is unhealthy.
    const [stricken, spared] = await Promise.all([
      on(0, 'stricken'),
      on(1, 'spared', { initContainers: [{ limits: gpu(70, 250) }] }),
    ]);

    driver.raiseXid(1, 31);
    driver.raiseXid(0, 79);
    await node.eventOf(self, 'GpuUnhealthy', /^GPU 0 .*Xid 79/);
    driver.setFault('lost 0');
    await node.eventOf(stricken, 'GpuUnhealthy', /Xid 79/);
    await node.allocatable('100', '317');
    assert.match(await lab.kubectl(['describe', 'node', lab.nodeName]), /GpuUnhealthy .*ration-gpu/);

    // The two pods now ask for more than the node has left.
    await restartKubeletWithPodsHeld(lab, agent);
    await agent.ready();
    await lab.delete(stricken);
    const added = await node.start({ limits: gpu(10, 4) });
    assert.equal(await node.gpuOf(added), driver.gpus[1].uuid);
    await node.allocatable('100', '317');
    const whole = await node.create({ limits: gpu(100) });
    await node.eventOf(whole, 'FailedScheduling', /Insufficient kube-ration.io\/gpu-core/);

    driver.setFault();
    await node.eventOf(self, 'GpuRecovered', /^GPU 0 /);
    await node.allocatable();
    assert.equal(await node.gpuOf(await lab.waitRunning(whole)), driver.gpus[0].uuid);

    const { phase, containerStatuses } = (await lab.get(spared)).status;
    assert.deepEqual(
      [phase, containerStatuses[0].containerID],
      ['Running', spared.status.containerStatuses[0].containerID],
    );
    assert.ok((await lab.events(spared)).every(({ reason }) => reason !== 'GpuUnhealthy'));
    await eventually(async () => {
      const used = sampleValue(await agent.metrics(), 'ration_gpu_container_memory_used_bytes', {
        pod: 'spared',
        container: 'main',
      });
      assert.equal(used, 100 * MIB);
    });

    // Now no GPU answers.
    await lab.delete(whole);
    driver.setFault('hang');
    await node.eventOf(spared, 'GpuUnhealthy', /does not answer NVML/);
    await node.allocatable('80', '254');
    const late = await node.create({ limits: gpu(5, 4) });
    await node.eventOf(late, 'FailedScheduling', /Insufficient kube-ration.io\/gpu-core/);
    driver.setFault();
    await lab.waitRunning(late);
    assert.deepEqual((await lab.get(spared)).status.containerStatuses, containerStatuses);
  });
});

describe('GPUs that cannot be shared, on a real node', () => {
  const node = useGpuNode({
    args: ['--sample-seconds', '1'],
    prepare: ({ driver }) => driver.setFault('unsized 0', 'unsized 1'),
    memory: '0',
  });

  it('are given whole and reported, and a pod runs on when its GPU is prohibited', async () => {
    const { lab, driver } = node;
    const annotations = { 'kube-ration.io/gpu-uuid': driver.gpus[0].uuid };
    const pod = await node.start({ annotations, limits: gpu(100), command: holdCommand(100) });
    driver.setSettings('mode 0 2');
    await node.eventOf(pod, 'GpuRestricted', /prohibits CUDA/);
    await eventually(async () => {
      const { stdout } = await lab.ration(['status', '--cluster', '--kubeconfig', lab.kubeconfig]);
      assert.match(
        stdout,
        / 0 +0 \(0Mi\) +healthy, ComputeProhibited\n.* 100 +0 \(0Mi\) +healthy, MemoryUnknown\n/,
      );
    }, lab.patience);
    assert.equal(await node.gpuOf(await node.start({ limits: gpu(100) })), driver.gpus[1].uuid);
    assert.deepEqual((await lab.get(pod)).status.containerStatuses, pod.status.containerStatuses);
  });
});

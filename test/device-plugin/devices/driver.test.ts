import assert from 'node:assert/strict';
import { renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { renderGpuStatus } from '../../../cli/gpu-table.ts';
import { Driver } from '../../../dist/device-plugin/devices/driver.js';
import { createLogger } from '../../../shared/service/index.ts';
import { eventually } from '../../eventually.ts';
import { buildFakeDriver } from '../../fake-driver/build.ts';
import { sampleValue } from '../../samples.ts';
import { gpu, MIB } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const USED = 'ration_gpu_container_memory_used_bytes';

describe('the GPU agent and its driver', () => {
  const node = useSimulatedNode();

  it('stays up without a driver, says where it looked, and finds one that appears', async () => {
    node.agent = await node.launch({ driverRoot: undefined });
    await node.agent.launched;
    await node.readiness(/found no libnvidia-ml.so.VERSION under .*run\/nvidia\/driver.*set --driver-root/);
    assert.equal((await node.agent.get('/healthz')).status, 200);
    assert.match(renderGpuStatus(await node.status()), /No NVIDIA driver/);
    assert.deepEqual(node.kubelet.registrations, []);

    const { root } = node.installDriver(join(node.dir, 'run/nvidia/driver'));
    await node.ready();
    assert.equal((await node.status()).driver.root, root);
  });

  it('waits for the kernel module', async () => {
    node.driver.setFault('unloaded');
    node.agent = await node.launch();
    await node.readiness(/Driver Not Loaded/);
    node.driver.setFault();
    await node.ready();
  });

  for (const [fault, problem] of [
    ['hang', /NVML did not answer/],
    ['crash', /process ended with SIGKILL/],
  ]) {
    it(`serves kubelet through a ${fault} of NVML, reports usage as unknown, and recovers`, async () => {
      await node.startAgent({ nvmlTimeoutMs: 2000 });
      await node.hold(await node.admit('running', gpu(10, 4)), 100);
      node.driver.setFault(fault);
      const scrape = node.metrics();
      assert.equal(await node.gpuOf(await node.admit('new', gpu(10, 4))), node.driver.gpus[0].uuid);
      assert.equal(sampleValue(await scrape, USED, { pod: 'running' }), undefined);
      assert.equal(
        sampleValue(await scrape, 'ration_gpu_container_core_granted_percent', { pod: 'running' }),
        10,
      );
      await node.readiness(problem);

      node.driver.setFault();
      await eventually(async () =>
        assert.equal(sampleValue(await node.metrics(), USED, { pod: 'running' }), 100 * MIB),
      );
    });
  }

  it('asks nothing of an NVML that is being loaded afresh, whose start would count as a hang', async () => {
    node.driver.setFault('lost 1');
    const log = createLogger('gpu', 'silent');
    const driver = new Driver({ driverRoot: node.driver.root, hostRoot: node.dir, probeIntervalMs: 10, log });
    try {
      await driver.start();
      node.driver.setFault('lost 1', 'asleep');
      await eventually(() => assert.rejects(driver.sample(), /being loaded again/));
      // Between the old process and the new one there is a pause.
      await sleep(1000);
      await assert.rejects(driver.sample(), /being loaded again/);
      node.driver.setFault();
      await eventually(async () => assert.equal((await driver.sample()).length, 2));
    } finally {
      driver.stop();
    }
  });

  it('leaves out a GPU in MIG mode, and says so', async () => {
    node.driver.setFault('mig');
    await node.startAgent();
    assert.equal(await node.gpuOf(await node.admit('pod', gpu(100))), node.driver.gpus[1].uuid);
    assert.match(renderGpuStatus(await node.status()), /GPU 0 is left out: it is in MIG mode/);
  });

  it('lists and grants nothing once every GPU is in MIG mode', async () => {
    await node.startAgent({ sampleMs: 30 });
    const pod = await node.admit('pod', gpu(30, 4));
    await node.granted('pod');
    node.driver.setFault('mig 0', 'mig 1');
    await node.allocatable(30, 4);
    await node.readiness(/no usable GPU.*MIG/);
    await assert.rejects(node.kubelet.start(pod), /GpuMissing/);
    node.driver.setFault();
    await node.allocatable(200, 124);
    assert.equal(await node.gpuOf(pod), node.driver.gpus[0].uuid);
  });

  it("stops offering when the driver's files go from under it, and follows them to a new version", async () => {
    const next = join(node.dir, 'next');
    await buildFakeDriver(next, '2x16Gi', { version: '590.10' });
    await node.startAgent({ sampleMs: 30 });
    const pod = await node.admit('pod', gpu(30, 4));
    await node.granted('pod');
    rmSync(node.driver.nvml);
    await node.readiness(/found no libnvidia-ml/);
    await node.allocatable(30, 4);
    await assert.rejects(node.kubelet.start(pod), /NoDriver/);

    rmSync(node.driver.root, { recursive: true });
    renameSync(next, node.driver.root);
    await node.allocatable(200, 124);
    const { mounts } = await node.kubelet.start(pod);
    assert.ok(mounts.some(({ hostPath }) => hostPath.endsWith('libnvidia-ml.so.590.10')));
  });

  it('follows an upgrade of the driver, and warns a pod whose GPU did not come back', async () => {
    await node.startAgent();
    const [kept, stranded] = [await node.admit('kept', gpu(100)), await node.admit('stranded', gpu(100))];
    await node.granted('kept', 'stranded');
    await node.agent.stop();
    rmSync(node.driver.root, { recursive: true });
    await buildFakeDriver(node.driver.root, '1x16Gi', { version: '590.10' });

    await node.startAgent();
    const { env, mounts } = await node.kubelet.start(kept);
    assert.equal(env.RATION_GPU_UUIDS, node.driver.gpus[0].uuid);
    assert.ok(mounts.some(({ hostPath }) => hostPath.endsWith('libnvidia-ml.so.590.10')));
    await assert.rejects(node.kubelet.start(stranded), /GpuMissing/);
  });
});

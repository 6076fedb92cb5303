import assert from 'node:assert/strict';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { ledgerPath } from '../../fake-driver/compile.ts';
import { consumer, nodeObject } from '../../monitor/objects.ts';
import { samples, sampleValue } from '../../samples.ts';
import { writeTree } from '../../scratch.ts';
import { writeMachine } from '../cpus/machine-tree.ts';
import { CORE, gpu, MIB } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const QUICK = { sampleMs: 30, recoveryMs: 100 };
const RETIRE = 'kube-ration.io/gpu-retire';

describe("the GPU agent's memory of its GPUs", () => {
  const node = useSimulatedNode();
  const report = () => node.api.get({ kind: 'NodeReport', metadata: { name: 'node' } }).status;
  const reportedGpus = () => report().zones.flatMap(({ gpus }) => gpus);
  const boot = (id) => writeTree(node.tree.procRoot, { 'sys/kernel/random/boot_id': id });

  /** Waits until the status, the metrics and the report list just these GPUs, by whether they are there and healthy. */
  const lists = (...expected) =>
    eventually(async () => {
      const metrics = await node.metrics();
      const series = (name) => samples(metrics, name).map(({ value }) => value === 1);
      const { gpus } = await node.status();
      assert.deepEqual(
        [
          gpus.map(({ healthy }) => healthy),
          gpus.map(({ present }) => present),
          series('ration_gpu_healthy'),
          series('ration_gpu_present'),
          reportedGpus().map(({ healthy }) => healthy),
        ],
        Array(5).fill(expected),
      );
    });

  /** Takes the second GPU out of the node. Gives a function that puts it back. */
  function removeSecond() {
    const ledger = join(node.driver.root, ledgerPath(node.driver.version));
    const both = readFileSync(ledger, 'utf8');
    writeFileSync(ledger, both.slice(0, both.indexOf('\n') + 1));
    return () => writeFileSync(ledger, both);
  }

  beforeEach(async () => {
    node.api.put(nodeObject('node'));
    writeMachine(node.dir);
    boot('first');
    await node.startAgent();
  });

  it('keeps one that is gone listed as unhealthy across reboots, and takes it back when it returns', async () => {
    const putBack = removeSecond();
    for (const id of ['second', 'third']) {
      await node.agent.stop();
      boot(id);
      await node.startAgent(QUICK);
      await lists(true, false);
      await node.allocatable(100, 62);
    }
    const [warning] = await node.eventsOf('node', 'GpuUnhealthy', 'GpuUnhealthy');
    assert.match(warning, /^GPU 1 \((\S+)\) is unhealthy: it is missing.*gpu-retire=\1;/);
    putBack();
    await lists(true, true);
    await node.allocatable(200, 124);
  });

  it('forgets one that is retired, once its pods have gone', async () => {
    await node.admit('first', gpu(100));
    const pod = await node.admit('second', gpu(100));
    await node.granted('first', 'second');
    await node.agent.stop();
    removeSecond();
    node.api.annotate(nodeObject('node'), { [RETIRE]: node.driver.gpus[1].uuid });
    await node.startAgent();
    await lists(true, false);
    node.api.remove(pod);
    await lists(true);
    await node.eventsOf('node', 'GpuUnhealthy', 'GpuRetired');

    node.api.annotate(nodeObject('node'), { [RETIRE]: null });
    await node.agent.stop();
    await node.startAgent();
    await lists(true);
  });

  it('forgets one when its file is deleted', async () => {
    await node.agent.stop();
    removeSecond();
    rmSync(join(node.stateDir, 'gpu/health.json'));
    await node.startAgent();
    await lists(true);
  });

  it('lists all as unhealthy and warns when the node comes back without its driver', async () => {
    await node.agent.stop();
    boot('second');
    node.driver.setFault('unloaded');
    node.agent = await node.launch();
    await node.agent.launched;
    await lists(false, false);
    assert.match(
      (await node.eventsOf('node', 'GpuDriverMissing'))[0],
      /GPU 0, 1 cannot be used: .*Driver Not Loaded/,
    );
    node.driver.setFault();
    await lists(true, true);
    await node.eventsOf('node', 'GpuDriverMissing', 'GpuDriverLoaded');
    assert.equal(report().driverVersion, node.driver.version);
  });

  it('meters and probes one that --gpus leaves out for as long as it has pods, and gives it no new one', async () => {
    const pod = await node.admit('earlier', gpu(30, 4));
    await node.hold(pod, 100);
    await node.agent.stop();
    await node.startAgent({ ...QUICK, gpus: [1] });
    await lists(true, true);
    await eventually(async () => {
      const used = sampleValue(await node.metrics(), 'ration_gpu_container_memory_used_bytes', {
        pod: 'earlier',
      });
      const [{ restriction, allocations }] = reportedGpus();
      assert.deepEqual(
        [used, restriction, allocations[0].consumer, report().summary.gpus, report().summary.freeCore],
        [100 * MIB, 'LeftOut', consumer(pod), 1, 100],
      );
    });
    // Of its own IDs, only those that the pod holds stay listed, and they take no room from the other GPU.
    await node.allocatable(130, 66);
    assert.ok(node.kubelet.unhealthy(CORE).length <= 30);
    assert.equal(await node.gpuOf(await node.admit('later', gpu(30, 4))), node.driver.gpus[1].uuid);

    node.driver.setFault('remap 0');
    await node.eventsOf('node', 'GpuUnhealthy');
    node.api.remove(pod);
    node.runtime.containers.clear();
    await lists(true);
  });
});

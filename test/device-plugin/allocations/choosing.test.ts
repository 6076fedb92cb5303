import assert from 'node:assert/strict';
import { renderGpuStatus } from '../../../cli/gpu-table.ts';
import { parseGpuSelection } from '../../../device-plugin/devices/gpu-selection.ts';
import { eventually } from '../../eventually.ts';
import { sampleValue } from '../../samples.ts';
import { writeTree } from '../../scratch.ts';
import { avoiding } from '../../shared/gpu/replica.ts';
import { gpu } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe("the GPU agent's choice of GPUs", () => {
  const node = useSimulatedNode('3x16Gi,1x24Gi');
  const indexesOf = async (pod) =>
    (await node.gpuOf(pod))
      .split(',')
      .map((uuid) => node.driver.gpus.findIndex((each) => each.uuid === uuid));
  const annotated = (name, limits, annotations) =>
    node.admit(name, limits, {
      annotations: Object.fromEntries(
        Object.entries(annotations).map(([key, value]) => [`kube-ration.io/gpu-${key}`, value]),
      ),
    });

  it('follows the annotations of each pod, and starts a refused one once they are corrected', async () => {
    await node.startAgent();
    assert.deepEqual(await indexesOf(await annotated('model', gpu(10, 4), { model: '24GB' })), [3]);
    assert.deepEqual(await indexesOf(await annotated('packed', gpu(10, 4), {})), [3]);
    assert.deepEqual(await indexesOf(await annotated('spread', gpu(10, 4), { placement: 'spread' })), [0]);

    const pod = await annotated('uuid', gpu(10, 4), { uuid: '2' });
    await assert.rejects(node.kubelet.start(pod), /InvalidAnnotation: cannot read kube-ration.io\/gpu-uuid/);
    node.api.annotate(pod, { 'kube-ration.io/gpu-uuid': 'GPU-00000000' });
    await node.eventsOf(pod, 'GpuShareRefused', 'GpuShareRefused');
    node.api.annotate(pod, { 'kube-ration.io/gpu-uuid': node.driver.gpus[2].uuid });
    const told = await node.eventsOf(pod, 'GpuShareRefused', 'GpuShareRefused', 'GpuShareGranted');
    assert.match(told[1], /^NoMatchingGpu: /);
    assert.deepEqual(await indexesOf(pod), [2]);

    node.api.annotate(pod, {
      'kube-ration.io/gpu-uuid': node.driver.gpus[1].uuid,
      'kube-ration.io/gpu-core-limit': '70',
    });
    const limit = async () =>
      sampleValue(await node.metrics(), 'ration_gpu_container_core_limit_percent', { pod: 'uuid' });
    await eventually(async () => assert.equal(await limit(), 70));
    assert.deepEqual(await indexesOf(pod), [2], 'a restarted container keeps its GPU');

    node.api.annotate(pod, { 'kube-ration.io/gpu-core-limit': 'lots' });
    await node.eventsOf(pod, 'GpuShareRefused', 'GpuShareRefused', 'GpuShareGranted', 'GpuAnnotationIgnored');
    assert.equal(await limit(), 70);
    assert.equal(sampleValue(await node.metrics(), 'ration_gpu_ignored_annotations', { pod: 'uuid' }), 1);
    assert.match(renderGpuStatus(await node.status()), /shop\/uuid: cannot read .*"lots"/);
  });

  it("keeps anti-affinity across a restart, and places a waiting pod once its neighbour's label is edited", async () => {
    const onlyOne = { gpus: parseGpuSelection('0') };
    await node.startAgent(onlyOne);
    const shy = await node.admit('shy', gpu(10, 4), { annotations: avoiding('app=db') });
    const cache = await node.admit('cache', gpu(10, 4), { metadata: { labels: { app: 'cache' } } });
    await node.granted('shy', 'cache');
    await node.agent.stop();

    await node.startAgent(onlyOne);
    const db = await node.admit('db', gpu(10, 4), { metadata: { labels: { app: 'db' } } });
    await assert.rejects(node.kubelet.start(db), /NoRoom: anti-affinity .* pod "shy" has /);
    const late = await node.admit('late', gpu(10, 4), { annotations: avoiding('app=cache') });
    await assert.rejects(node.kubelet.start(late), /which matches pod "cache"/);
    node.api.update(cache, ({ metadata }) => (metadata.labels.app = 'other'));
    await node.granted('shy', 'cache', 'late');
    node.api.remove(shy);
    await node.granted('cache', 'late', 'db');
  });

  it('gives the GPUs that NVML shows to be linked', async () => {
    node.driver.setTopology('nvlink 1 3 4', 'pcie 0 1 10');
    await node.startAgent();
    assert.deepEqual(await indexesOf(await node.admit('pod', gpu(200))), [1, 3]);
  });

  it('gives GPUs of one NUMA node, as sysfs has it, where NVML sees no difference', async () => {
    const file = (device) => `sys/bus/pci/devices/0000:00:0${device}.0/numa_node`;
    writeTree(node.dir, { [file(6)]: '-1\n', [file(7)]: '0\n', [file(8)]: '1\n', [file(9)]: '1\n' });
    await node.startAgent();
    assert.deepEqual(
      (await node.status()).gpus.map(({ numaNode }) => numaNode),
      [null, 0, 1, 1],
    );
    assert.deepEqual(await indexesOf(await node.admit('pod', gpu(200))), [2, 3]);
  });

  it('keeps to --gpus, and lets a pod on a GPU that it no longer names run on', async () => {
    await node.startAgent();
    const earlier = await node.admit('earlier', gpu(60, 4));
    assert.deepEqual(await indexesOf(earlier), [0]);
    await node.agent.stop();

    await node.startAgent({ gpus: parseGpuSelection(`1,7,${node.driver.gpus[3].uuid}`) });
    // The pod's own IDs come on top of those of the GPUs that are named.
    await node.allocatable(200 + 60, 62 + 94 + 4);
    const healthy = node.kubelet.devices('kube-ration.io/gpu-core');
    assert.ok(
      node.kubelet.assignedTo(earlier, 'kube-ration.io/gpu-core').every((id) => healthy.includes(id)),
    );
    assert.deepEqual(await indexesOf(earlier), [0]);
    assert.deepEqual(await indexesOf(await node.admit('later', gpu(100))), [1]);
    assert.match(renderGpuStatus(await node.status()), /GPU 2 is left out: --gpus does not name it/);
    assert.deepEqual(node.agent.log.lines.find(({ unmatched }) => unmatched).unmatched, [7]);
  });
});

describe('the value of --gpus', () => {
  it('is all, or indexes, ranges and UUIDs', () => {
    assert.equal(parseGpuSelection('ALL'), 'all');
    assert.deepEqual(parseGpuSelection('0, 2-4,GPU-CFBD6CA2'), [0, 2, 3, 4, 'gpu-cfbd6ca2']);
    for (const bad of ['', '3-1', '-1', 'GPU-cf', 'nvidia0'])
      assert.throws(() => parseGpuSelection(bad), /write all, or a list/);
  });
});

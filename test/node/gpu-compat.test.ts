import assert from 'node:assert/strict';
import { vcuda, VCUDA_CORE, VCUDA_MEMORY } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { holdCommand } from '../fake-driver/build.ts';
import { LAB_ADDRESS } from '../lab/layout.ts';
import { sampleValue } from '../samples.ts';
import { useGpuNode } from './gpu-node.ts';
import { fetchFrom } from './pod-fetch.ts';

const MODEL_LABEL = 'gaia.tencent.com/gpu-model';

describe('ration gpu --compat gpu-manager on a real node', () => {
  const node = useGpuNode({
    args: [
      ...['--compat', 'gpu-manager', '--v=4', '--share-mode=true', '--logtostderr=false'],
      ...['--query-port=0', '--sample-period=1', `--node-labels=${MODEL_LABEL}=`],
    ],
    resources: [VCUDA_CORE, VCUDA_MEMORY],
  });

  it('runs a workload written for gpu-manager, and serves its metrics and /usage', async () => {
    const { lab, agent, driver } = node;
    assert.match(agent.log(), /--logtostderr has no effect/);
    const { port } = JSON.parse(/^.*serving gpu-manager.*$/m.exec(agent.log())[0]);
    const query = async (path) => (await fetch(`http://127.0.0.1:${port}${path}`)).text();

    const [pod, whole] = await Promise.all([
      node.start({
        name: 'trainer',
        annotations: {
          'tencent.com/predicate-gpu-idx-0': '1',
          'tencent.com/vcuda-core-limit': '80',
          clusterName: 'east',
        },
        nodeSelector: { [MODEL_LABEL]: 'GPU' },
        env: [{ name: 'SUBMITTER', value: 'ada' }],
        limits: vcuda(50, 30),
        command: holdCommand(2000, 0, 35),
      }),
      node.start({
        env: [{ name: 'LD_LIBRARY_PATH', value: '/own' }],
        limits: vcuda(100),
        annotations: { 'kube-ration.io/gpu-uuid': driver.gpus[0].uuid },
      }),
    ]);
    const script =
      'test -r $LD_LIBRARY_PATH/libnvidia-ml.so.1 && echo $LD_LIBRARY_PATH && /usr/local/nvidia/bin/nvidia-smi -L';
    assert.match(
      await lab.exec(pod, 'main', ['sh', '-c', script]),
      new RegExp(`^/usr/local/nvidia/lib64\nGPU 0: .*${driver.gpus[1].uuid}\\)\n$`),
    );

    assert.equal(await lab.exec(whole, 'main', ['sh', '-c', 'echo $LD_LIBRARY_PATH']), '/own\n');

    const { stdout } = await lab.ration(['pids', pod.status.containerStatuses[0].containerID]);
    const dev = {
      id: '00000000:00:07.0',
      card_idx: '1',
      gpu: 35,
      mem: 2000,
      pids: [Number(stdout)],
      device_mem: 81920,
    };
    await eventually(
      async () =>
        assert.deepEqual(JSON.parse(await query('/usage')).usage[pod.metadata.uid], {
          stat: { main: { dev: [dev] } },
          project: node.namespace.name,
          user: 'ada',
          cluster: 'east',
          spec: { main: { gpu: 0.5, mem: 7680 } },
        }),
      lab.patience,
    );

    const page = await query('/metric');
    const labels = {
      pod_name: 'trainer',
      namespace: node.namespace.name,
      node: lab.nodeName,
      container_name: 'main',
    };
    assert.equal(sampleValue(page, 'container_gpu_utilization', { ...labels, gpu: 'gpu1' }), 35);
    assert.equal(sampleValue(page, 'container_gpu_memory_total', { ...labels, gpu_memory: 'total' }), 2000);
    assert.equal(
      sampleValue(page, 'container_request_gpu_utilization', { ...labels, req_of_gpu: 'total' }),
      0.5,
    );
    assert.equal(
      sampleValue(page, 'container_request_gpu_memory', { ...labels, req_of_gpu_memory: 'total' }),
      7680,
    );
    assert.equal(
      sampleValue(await agent.metrics(), 'ration_gpu_container_core_limit_percent', { pod: 'trainer' }),
      80,
    );

    // No NetworkPolicy covers an agent outside a pod.
    for (const path of ['metric', 'usage']) {
      const url = `http://${LAB_ADDRESS}:${port}/${path}`;
      assert.match(await (await fetch(url)).text(), RegExp(node.namespace.name));
      assert.match(await fetchFrom(lab, whole, url), /^HTTP\/1.1 403 [^]*only local callers/);
    }

    const { annotations } = (await lab.get(whole)).metadata;
    assert.deepEqual(
      [annotations['tencent.com/predicate-gpu-idx-0'], annotations['tencent.com/gpu-assigned']],
      ['0', 'true'],
    );
  });
});

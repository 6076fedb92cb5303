import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { eventually } from '../../eventually.ts';
import { samples, sampleValue } from '../../samples.ts';
import { CORE, vcuda, VCUDA_CORE } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const predicate = (index) => `tencent.com/predicate-gpu-idx-${index}`;

describe('the GPU agent in place of gpu-manager', () => {
  const node = useSimulatedNode();
  const options = (rest) => ({
    sampleMs: 50,
    gpuManager: { query: { host: '127.0.0.1', port: 0 }, ...rest },
  });
  const queryPort = () => node.agent.log.lines.find(({ msg }) => /serving gpu-manager/.test(msg)).port;
  const query = async (path) => (await fetch(`http://127.0.0.1:${queryPort()}${path}`)).text();

  async function admit(name, annotations, ...containers) {
    const pod = node.api.put({
      kind: 'Pod',
      metadata: { name, namespace: 'shop', annotations },
      spec: { nodeName: 'node', containers },
    });
    await node.kubelet.admit(pod);
    return pod;
  }

  it('serves its resources and paths, and takes its requests: any share, and any memory with a whole GPU', async () => {
    await node.startAgent(options());
    assert.deepEqual([node.kubelet.devices(VCUDA_CORE).length, node.kubelet.devices(CORE)], [200, []]);
    const { env, mounts } = await node.kubelet.start(await node.admit('small', vcuda(10, 1)));
    assert.equal(env.LD_LIBRARY_PATH, '/usr/local/nvidia/lib64');
    assert.ok(
      mounts.some(({ containerPath }) => containerPath === '/usr/local/nvidia/lib64/libnvidia-ml.so.1'),
    );
    assert.equal(await node.gpuOf(await node.admit('whole', vcuda(100, 64))), node.driver.gpus[1].uuid);
    await assert.rejects(
      node.kubelet.start(await node.admit('bad', vcuda(10))),
      /without tencent.com\/vcuda-memory/,
    );
  });

  it("follows its scheduler's choice of GPU, and writes down its own for that scheduler", async () => {
    await node.startAgent(options());
    const pod = await admit(
      'pod',
      { [predicate(1)]: '1', 'tencent.com/gpu-assigned': 'false', 'tencent.com/vcuda-core-limit': '80' },
      { name: 'proxy' },
      { name: 'main', resources: { limits: vcuda(60, 4) } },
      { name: 'other', resources: { limits: vcuda(70, 4) } },
    );
    assert.equal(await node.gpuOf(pod, 'main'), node.driver.gpus[1].uuid);
    await eventually(() =>
      assert.deepEqual(node.api.get(pod).metadata.annotations, {
        [predicate(1)]: '1',
        [predicate(2)]: '0',
        'tencent.com/gpu-assigned': 'true',
        'tencent.com/vcuda-core-limit': '80',
      }),
    );
    assert.equal((await node.status()).gpus[1].tenants[0].coreLimit, 80);
    assert.equal(node.api.requests.filter(({ method }) => method === 'PATCH').length, 1);
  });

  it('serves its four gauges and /usage', async () => {
    await node.startAgent(options());
    assert.equal(await query('/usage'), '{}');
    const env = [
      { name: 'PASSWORD', value: 'hunter2' },
      { name: 'SUBMITTER', value: 'ada' },
    ];
    const shared = await admit(
      'shared',
      { clusterName: 'east' },
      { name: 'main', env, resources: { limits: vcuda(50, 8) } },
      { name: 'proxy' },
    );
    const whole = await node.admit('whole', vcuda(100));
    const { pid } = await node.hold(shared, 1000, 35);
    node.api.update(
      whole,
      (pod) => (pod.status = { containerStatuses: [{ name: 'main', containerID: 'containerd://1' }] }),
    );

    await eventually(async () =>
      assert.deepEqual(JSON.parse(await query('/usage')).usage, {
        [shared.metadata.uid]: {
          stat: {
            main: {
              dev: [
                { id: '00000000:00:06.0', card_idx: '0', gpu: 35, mem: 1000, pids: [pid], device_mem: 16384 },
              ],
            },
          },
          project: 'shop',
          user: 'ada',
          cluster: 'east',
          spec: { main: { gpu: 0.5, mem: 2048 }, proxy: {} },
        },
        [whole.metadata.uid]: {
          stat: { main: { dev: [{ id: '00000000:00:07.0', card_idx: '1', device_mem: 16384 }] } },
          project: 'shop',
          spec: { main: { gpu: 1, mem: 16384 } },
        },
      }),
    );

    const page = await query('/metric');
    const labels = { pod_name: 'shared', namespace: 'shop', node: 'node', container_name: 'main' };
    for (const [name, label, which, value] of [
      ['container_gpu_utilization', 'gpu', ['gpu0', 'total'], 35],
      ['container_gpu_memory_total', 'gpu_memory', ['gpu0', 'total'], 1000],
      ['container_request_gpu_utilization', 'req_of_gpu', ['total'], 0.5],
      ['container_request_gpu_memory', 'req_of_gpu_memory', ['total'], 2048],
    ]) {
      assert.deepEqual(
        samples(page, name, labels),
        which.map((each) => ({ labels: { ...labels, [label]: each }, value })),
      );
    }
    assert.equal(
      sampleValue(page, 'container_gpu_memory_total', { pod_name: 'whole', gpu_memory: 'gpu1' }),
      0,
    );

    node.api.remove(whole);
    await eventually(async () => assert.doesNotMatch(await query('/metric'), /"whole"/));
  });

  it('gives only whole GPUs without share mode, and labels the node once it has the right to', async () => {
    const object = node.api.put({ kind: 'Node', metadata: { name: 'node', labels: { kept: 'yes' } } });
    node.api.failWith = ({ method }) => method === 'PATCH' && 403;
    await node.startAgent(
      options({ shareMode: false, nodeLabels: { team: 'ml', 'gaia.tencent.com/gpu-model': '' } }),
    );
    await assert.rejects(
      node.kubelet.start(await node.admit('share', vcuda(50, 4))),
      /SharingOff: .*--share-mode=false/,
    );
    await node.kubelet.start(await node.admit('whole', vcuda(100)));
    await eventually(() =>
      assert.equal(node.agent.log.lines.filter(({ msg }) => /let the agent patch/.test(msg)).length, 1),
    );

    node.api.failWith = undefined;
    await eventually(() =>
      assert.deepEqual(node.api.get(object).metadata.labels, {
        kept: 'yes',
        team: 'ml',
        'gaia.tencent.com/gpu-model': 'GPU',
      }),
    );
  });

  it('says what to do when its port is taken', async () => {
    const port = Number(/127\.0\.0\.1:(\d+)/.exec(readFileSync(node.api.kubeconfig, 'utf8'))[1]);
    const { launched } = await node.launch(options({ query: { host: '127.0.0.1', port } }));
    await assert.rejects(launched, /EADDRINUSE.*stop gpu-manager on this node, or set --query-port/);
  });
});

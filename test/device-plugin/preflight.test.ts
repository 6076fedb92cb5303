import assert from 'node:assert/strict';
import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CpuSet } from '../../shared/cgroup/index.ts';
import { encodeCheckpoint } from '../../shared/checkpoint/checkpoint-format.ts';
import { eventually } from '../eventually.ts';
import { writeTree } from '../scratch.ts';
import { writeMachine } from './cpus/machine-tree.ts';
import { gpu } from './gpu-pod.ts';
import { useSimulatedNode } from './simulated-node.ts';

const FROM_API = { 'kubernetes.io/config.source': 'api' };

describe('a GPU agent that waits for its predecessor', () => {
  const node = useSimulatedNode();

  /** Waits until `/readyz` has just these lines. It may be ready at no moment before. */
  async function heldBack(agent, expected) {
    let wasReady = false;
    await eventually(async () => {
      const { status, body } = await agent.get('/readyz');
      wasReady ||= status === 200;
      const lines = Object.fromEntries(body.match(/.+/g).map((line) => line.split(/: (.*)/, 2)));
      assert.deepEqual(Object.keys(lines).sort(), Object.keys(expected).sort(), body);
      for (const [name, pattern] of Object.entries(expected)) assert.match(lines[name], pattern);
    });
    assert.ok(!wasReady);
  }

  it('is not ready with flags that it could not serve with, and changes no file', async () => {
    writeMachine(node.dir);
    await node.startAgent({ cpuPolicy: 'exclusive' });
    const pod = await node.admit('pod', gpu(60, 4), { annotations: FROM_API });
    const uuid = await node.gpuOf(pod);
    node.tree.container(node.runtime, pod, 'main', [4242]);
    writeFileSync(join(node.dir, 'file'), '');
    const files = () =>
      [node.stateDir, node.cdiDir, node.kubelet.folder].flatMap((dir) =>
        readdirSync(dir, { recursive: true }).map((name) => [name, statSync(join(dir, name)).ctimeMs]),
      );
    const before = files();

    const one = await node.launch({
      kubeletRoot: join(node.dir, 'kublet'),
      nodeName: 'other',
      gpus: [1, 7],
      cdiDir: join(node.dir, 'file'),
    });
    await heldBack(one, {
      state: /cpus.json was saved under the CPU policy "exclusive", not "off"/,
      kubelet: /cannot reach kubelet at .*kublet/,
      node: /none of this node's running pods on "other"; check --node-name/,
      gpus: /names 7, which this node lacks, and leaves out GPU 0/,
      folders: /file is not a folder; .*--cdi-dir/,
    });
    assert.ok(one.log.lines.some(({ level, check }) => level === 50 && check === 'kubelet'));

    node.api.denied = ['create events'];
    const another = await node.launch({
      ...{ cpuPolicy: 'exclusive', reservedCpus: CpuSet.of([99]) },
      criEndpoint: `unix://${join(node.dir, 'none.sock')}`,
      gpuManager: { query: { host: '127.0.0.1', port: 0 } },
      driverRoot: join(node.dir, 'none'),
    });
    await heldBack(another, {
      cpus: /--reserved-cpus is 99/,
      runtime: /no container runtime answers/,
      rights: /may not create events/,
      compat: /shop\/pod holds a GPU by another name than tencent.com/,
      driver: /found no libnvidia-ml/,
      node: /not checked yet/,
      gpus: /not checked yet/,
    });

    assert.deepEqual(files(), before);
    await node.ready();
    assert.equal(await node.gpuOf(pod), uuid);
  });

  it('follows the state and the cluster while it waits, and drops its checks when it takes over', async () => {
    await node.startAgent();
    const later = encodeCheckpoint({ kind: 'cpu-pins', version: 2 }, {});
    writeTree(node.stateDir, { 'gpu/cpus.json': later });
    const next = await node.launch();
    await heldBack(next, { state: /format version 2/, node: /the cluster has no node "node"/ });

    writeTree(node.stateDir, { 'gpu/cpus.json': '' });
    node.api.put({ kind: 'Node', metadata: { name: 'node' } });
    await eventually(async () => assert.equal((await next.get('/readyz')).body, 'ok\n'));
    node.api.denied = ['create events'];
    await eventually(async () => assert.match((await next.get('/readyz')).body, /^rights/));
    await node.agent.stop();
    node.agent = next;
    await node.ready();
  });
});

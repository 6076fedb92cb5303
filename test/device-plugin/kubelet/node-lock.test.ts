import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync, renameSync, rmSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { agentService } from '../../fakes/agent-service.ts';
import { useScratch } from '../../scratch.ts';
import { gpu } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';
import { NodeLock } from '../../../device-plugin/kubelet/node-lock.ts';
import { PluginFolder } from '../../../device-plugin/kubelet/plugin-folder.ts';

const givesWay = (agent, pattern) =>
  eventually(async () => assert.match((await agent.get('/readyz')).body, pattern));

describe('two GPU agents with different state folders', () => {
  // This comes first, so that the locks stop before the node's folder goes. They would make it again.
  const scratch = useScratch();
  const node = useSimulatedNode();

  /** An agent's lock alone. `held` says whether it has the node. */
  async function lock({ kubeletRoot = node.tree.kubeletRoot, cdiDir = node.cdiDir } = {}) {
    const service = await agentService('gpu', scratch.dir());
    scratch.defer(() => service.stop());
    const options = {
      folder: new PluginFolder(join(kubeletRoot, 'device-plugins')),
      cdiDir,
      pods: { cached: () => new Map() },
    };
    new NodeLock(service, { ...options, periodMs: 20 })
      .acquire(async () => undefined)
      .then(() => (service.held = true), Boolean);
    return service;
  }

  /** Takes a socket as release 0.1.0 does, with no lock. */
  async function listenAsRelease() {
    const server = createServer((socket) => socket.destroy());
    await once(server.listen(join(node.dir, 'next.sock')), 'listening');
    scratch.defer(() => server.close());
    renameSync(join(node.dir, 'next.sock'), join(node.kubelet.folder, 'ration-gpu-core.sock'));
    return server;
  }

  it('leave the node to the first, and the second names it, touches nothing and takes over when it goes', async () => {
    await node.startAgent();
    const pod = await node.admit('pod', gpu(60, 4));
    const uuid = await node.gpuOf(pod);
    const files = () =>
      [node.cdiDir, node.kubelet.folder].flatMap((dir) =>
        readdirSync(dir).map((name) => [name, statSync(join(dir, name)).ctimeMs]),
      );
    const [before, firstDir] = [files(), node.stateDir];

    node.stateDir = join(node.dir, 'second');
    const second = await node.launch({ sampleMs: 100 });
    const named = RegExp(`another GPU agent \\(pid ${process.pid}, --state-dir ${firstDir}\\) holds`);
    await givesWay(second, named);
    assert.match((await second.report()).problems.join(), named);
    assert.match(JSON.stringify(second.log.lines), named);
    assert.deepEqual(files(), before);

    await node.kubelet.restart();
    await node.ready();
    await node.gpuOf(await node.admit('next', gpu(10, 4)));
    assert.doesNotMatch(JSON.stringify(second.log.lines), /registered with kubelet/);

    await node.agent.stop();
    node.agent = second;
    await node.ready();
    await node.granted('pod', 'next');
    assert.equal(await node.gpuOf(pod), uuid);
  });

  for (const [shared, own] of [
    ['cdi', { kubeletRoot: 'other' }],
    ['kubelet/device-plugins', { cdiDir: 'other' }],
  ]) {
    it(`give way if they share only ${shared}, even before either has a socket`, async () => {
      const first = await lock();
      await eventually(() => assert.ok(first.held));
      const [[option, name]] = Object.entries(own);
      const second = await lock({ [option]: join(node.dir, name) });
      await givesWay(second, RegExp(`\\(pid ${process.pid}.*\\) holds ${join(node.dir, shared)};`));
      assert.ok(!readdirSync(node.dir).includes(name));
      await first.stop();
      await eventually(() => assert.ok(second.held));
    });
  }

  it('lock a folder again that was deleted', async () => {
    const first = await lock();
    await eventually(() => assert.ok(first.held));
    rmSync(node.cdiDir, { recursive: true });
    await eventually(() => statSync(node.cdiDir));
    await eventually(async () => {
      const second = await lock({ kubeletRoot: join(node.dir, 'other') });
      await eventually(async () => assert.ok(second.held || second.log.lines.length > 1));
      await second.stop();
      assert.ok(!second.held);
    });
  });

  it('wait for one that takes no lock, and go on waiting while kubelet is away', async () => {
    const release = await listenAsRelease();
    const second = await lock();
    await givesWay(second, /another GPU agent .*holds .*ration-gpu-core.sock/);
    await node.kubelet.stop();
    release.close();
    // One that has seen no other agent does not wait for kubelet.
    const third = await lock({ cdiDir: join(node.dir, 'other') });
    await eventually(() => assert.ok(third.held));
    await third.stop();
    assert.ok(!second.held);
    await node.kubelet.restart();
    await eventually(() => assert.ok(second.held));
  });

  it('stop, and do not fight, when one that takes no lock has replaced a socket', async () => {
    await node.startAgent();
    const count = node.kubelet.registrations.length;
    await listenAsRelease();
    await givesWay(node.agent, /another GPU agent \(pid \d+.*ration-gpu-core.sock, so this one stops/);
    assert.equal(node.agent.signal.reason.code, 'locked');
    assert.equal(node.kubelet.registrations.length, count);
  });
});

// How each agent's time and memory grow from a full node to ten times that, on fakes: `scale.ts [AGENT...]`.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { renderTable } from '../../cli/table.ts';
import { storageNode, WRITE_BPS } from '../blkio-sidecar/storage-node.ts';
import { CORE, gpu, MEMORY } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { Kubelet } from '../fakes/kubelet.ts';
import { verdict } from './figures.ts';
import { POD_COUNT } from './full-node.ts';
import { cpuSeconds, memoryMib } from './process-usage.ts';

/** The sidecar's. The GPU agent keeps its default. */
const RESYNC_MS = 10_000;
const IDLE_MS = 2 * RESYNC_MS;
const patience = { timeoutMs: 300_000, intervalMs: 100 };

/** Each fills a node, and gives a check that passes once a fresh agent has limited all its pods. */
const FILL = {
  async blkio(node, count) {
    const annotations = { [WRITE_BPS]: '10Mi' };
    const pods = Array.from({ length: count }, (_, index) =>
      node.addPod({ name: `pod-${index}`, annotations }),
    );
    return () => assert.ok(pods.every((pod) => node.rules(pod).length === 1));
  },

  async gpu({ tree, api, runtime }, count, { start, defer, options }) {
    await buildFakeDriver(options.driverRoot, '16x80Gi');
    const kubelet = await Kubelet.listen({ root: tree.kubeletRoot, cdiDir: options.cdiDir });
    defer(() => kubelet.stop());
    // kubelet admits no pod without a plugin. This one's state and specs are thrown away.
    const first = await start({ stateDir: `${options.stateDir}-first`, cdiDir: `${options.cdiDir}-first` });
    await kubelet.waitForResources(CORE, MEMORY);
    const spec = { nodeName: 'here', containers: [{ name: 'main', resources: { limits: gpu(1, 3) } }] };
    for (let index = 0; index < count; index++) {
      const pod = api.put({ kind: 'Pod', metadata: { name: `pod-${index}`, namespace: 'shop' }, spec });
      await kubelet.admit(pod);
      tree.container(runtime, pod, 'main');
    }
    await first.stop();
    return () => assert.equal(readdirSync(options.cdiDir).length, count);
  },
};

async function measure(agent, count) {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), 'ration-')));
  const cleanups = [() => rmSync(dir, { recursive: true, force: true })];
  const defer = (cleanup) => cleanups.push(cleanup);
  try {
    const node = await storageNode({ dir: () => dir, defer });
    const { kubeletRoot, procRoot, sysRoot } = node.tree;
    const options = {
      ...{
        nodeName: 'here',
        kubeconfig: node.api.kubeconfig,
        criEndpoint: node.runtime.endpoint,
        hostRoot: dir,
      },
      ...{ kubeletRoot, procRoot, sysRoot, stateDir: node.stateDir },
      ...(agent === 'blkio' && { resyncMs: RESYNC_MS }),
      ...{ cdiDir: join(dir, 'cdi'), driverRoot: join(dir, 'driver') },
    };
    async function start(more) {
      const child = fork(
        new URL('scale-agent.ts', import.meta.url),
        [agent, JSON.stringify({ ...options, ...more })],
        {
          execArgv: [...process.execArgv, '--expose-gc'],
        },
      );
      const stop = () => child.connected && (child.disconnect(), once(child, 'exit'));
      defer(stop);
      const heap = async () => (await once(child, 'message'))[0];
      return { pid: child.pid, stop, emptyHeap: await heap(), heap: () => (child.send('heap'), heap()) };
    }

    const isDone = await FILL[agent](node, count, { start, defer, options });
    const { pid, heap, emptyHeap } = await start();
    const began = cpuSeconds(pid);
    await eventually(isDone, patience);
    await sleep(3000);
    const settled = cpuSeconds(pid);
    await sleep(RESYNC_MS);
    const before = cpuSeconds(pid);
    await sleep(IDLE_MS);
    const idle = cpuSeconds(pid) - before;
    return [settled - began, (idle / IDLE_MS) * 100_000, (await heap()) - emptyHeap, memoryMib(pid)];
  } finally {
    for (const cleanup of cleanups.reverse()) await cleanup();
  }
}

const MEASURES = ['CPU seconds to limit all', 'idle, % of a core', 'heap gained, MiB', 'RSS, MiB'];
const rows = [];
for (const agent of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(FILL)) {
  const [small, large] = [await measure(agent, POD_COUNT), await measure(agent, POD_COUNT * 10)];
  for (const [index, name] of MEASURES.entries()) {
    const growth = large[index] / small[index];
    const figures = [small[index], large[index], growth].map((value) => value.toFixed(2));
    rows.push([agent, name, ...figures, verdict('at most 10', growth <= 10)]);
  }
}
console.log(
  renderTable(['AGENT', 'MEASURE', `${POD_COUNT} PODS`, `${POD_COUNT * 10} PODS`, 'GROWTH', 'TARGET'], rows),
);

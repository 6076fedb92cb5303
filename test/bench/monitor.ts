// `ration monitor` on a cluster of 500 nodes and one of 5,000, fed by a fake API server.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { request } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { renderTable } from '../../cli/table.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { Agent } from '../lab/agent.ts';
import { RATION } from '../lab/layout.ts';
import { LocalMachine } from '../lab/machine.ts';
import { samples } from '../samples.ts';
import { printLatencies, timed, verdict } from './figures.ts';
import { bulkyPod, feedCluster, GPUS_PER_NODE, nodeName, PODS_PER_NODE } from './monitor-feed.ts';
import { cpuSeconds } from './process-usage.ts';

const NODES = 500;
const ROUNDS = 500;
const timeout = { timeoutMs: 300_000, intervalMs: 100 };

/** Each gives a pod that differs from round to round. */
const REQUESTS = {
  'a share': (round) => bulkyPod(round, gpu(10 + (round % 90), 4 + (round % 200))),
  'one to four whole GPUs': (round) => bulkyPod(round, gpu(100 * (1 + (round % 4)))),
  'a share and an init container': (round) => {
    const pod = bulkyPod(round, gpu(10 + (round % 90), 8));
    pod.spec.initContainers = [{ name: 'init', resources: { limits: gpu(20, 4) } }];
    return pod;
  },
};

const post = (url, body) =>
  new Promise((resolve, reject) =>
    request(url, { method: 'POST' }, (response) => resolve(text(response)))
      .on('error', reject)
      .end(body),
  );

/**
 * As a scheduler would, it binds each pod to a node that passed. So each request finds a pod that no report names
 * yet, a changed report, and a plain pod that has come or gone. The slowest request is the first, which meets
 * every node for the first time.
 */
async function filterLatencies(feed, url) {
  const NodeNames = Array.from({ length: NODES }, (_, index) => nodeName(index));
  const rows = [];
  let last;
  for (const [name, podOf] of Object.entries(REQUESTS)) {
    const ms = [];
    const counts = new Set();
    for (let round = 0; round < ROUNDS; round++) {
      const Pod = podOf(round);
      Object.assign(Pod.metadata, { uid: randomUUID(), resourceVersion: '1' });
      Pod.status = { phase: 'Pending' };
      const body = JSON.stringify({ Pod, NodeNames });
      await feed.modify('nodereports', round % NODES);
      const plain = bulkyPod(feed.sizes.pods, {}, nodeName((round * 7) % NODES));
      for (const type of ['ADDED', 'DELETED']) await feed.send(type, 'pods', plain);
      let reply;
      ms.push(await timed(async () => (reply = await post(url, body))));
      const passed = JSON.parse(reply).NodeNames;
      counts.add(passed.length);
      if (passed.length === 0) continue;
      Pod.spec.nodeName = passed[round % passed.length];
      await feed.send('ADDED', 'pods', Pod);
      if (last) await feed.send('DELETED', 'pods', last);
      last = Pod;
    }
    assert.ok(counts.size > 1, 'every pod passed as many nodes');
    rows.push({ name: `filter ${NODES} of ${feed.sizes.nodes} nodes: ${name}`, ms, p99Under: 20 });
  }
  await feed.send('DELETED', 'pods', last);
  return rows;
}

async function measure(nodes) {
  const dir = mkdtempSync(join(tmpdir(), 'ration-'));
  const feed = await feedCluster(dir, nodes);
  const machine = new LocalMachine({});
  const [listen, extender] = [
    `127.0.0.1:${await machine.freePort()}`,
    `127.0.0.1:${await machine.freePort()}`,
  ];
  const argv = [
    ...[process.execPath, RATION, 'monitor', '--kubeconfig', feed.kubeconfig],
    ...['--listen', listen, '--extender-listen', extender, '--leader-elect=false', '--recheck-seconds', '1'],
  ];
  const monitor = await new Agent(machine, { name: 'ration monitor', argv, url: `http://${listen}` }).start();

  /** The CPU time from now until all that `work` sent is audited, which an anomaly planted behind it shows. */
  async function cpuFor(work) {
    const before = cpuSeconds(monitor.pid);
    await work();
    await eventually(() => assert.ok(feed.watching()), timeout);
    const count = async () =>
      samples(await monitor.metrics(), 'ration_monitor_anomalies').reduce((sum, { value }) => sum + value, 0);
    await feed.modify('pods', feed.sizes.pods - 1, ({ status }) => (status.phase = 'Succeeded'));
    await feed.modify('nodereports', nodes - 1, ({ status }) => (status.zones[0].allocatable.cpu = '1'));
    await eventually(async () => assert.equal(await count(), 2), timeout);
    await feed.modify('pods', feed.sizes.pods - 1);
    await feed.modify('nodereports', nodes - 1);
    await eventually(async () => assert.equal(await count(), 0), timeout);
    return cpuSeconds(monitor.pid) - before;
  }

  try {
    const first = await cpuFor(() => {});
    const latencies = await filterLatencies(feed, `http://${extender}/filter`);
    const changes = await cpuFor(async () => {
      for (let index = 0; index < feed.sizes.pods; index++) {
        await feed.modify(
          'pods',
          index,
          ({ metadata }) => (metadata.deletionTimestamp = '2026-01-01T00:00:00Z'),
        );
        if (index % PODS_PER_NODE === 0) await feed.modify('nodereports', index / PODS_PER_NODE);
      }
    });
    const relist = await cpuFor(() => feed.expire());
    const peak =
      Number(/^VmHWM:\s+(\d+)/m.exec(readFileSync(`/proc/${monitor.pid}/status`, 'utf8'))[1]) / 1024;
    return { figures: [first, changes, relist, peak], latencies };
  } finally {
    await monitor.stop();
    feed.close();
    rmSync(dir, { recursive: true });
  }
}

const MEASURES = [
  'CPU seconds to start, list and audit',
  'CPU seconds for a change of each pod and report',
  'CPU seconds to list and audit again',
  'peak RSS, MiB',
];
const [small, large] = [await measure(NODES), await measure(NODES * 10)];
const rows = MEASURES.map((name, index) => {
  const [from, to] = [small.figures[index], large.figures[index]];
  return [
    name,
    ...[from, to, to / from].map((value) => value.toFixed(2)),
    verdict('at most 10', to / from <= 10),
  ];
});
console.log(`each node has ${GPUS_PER_NODE} GPUs and ${PODS_PER_NODE} GPU pods`);
console.log(renderTable(['MEASURE', `${NODES} NODES`, `${NODES * 10} NODES`, 'GROWTH', 'TARGET'], rows));
console.log(verdict('peak RSS under 512 MiB', large.figures.at(-1) < 512));
printLatencies([...small.latencies, ...large.latencies]);

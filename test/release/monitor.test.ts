import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { load } from 'js-yaml';
import { gpu, Sightings, useFakeNode } from './fake-node.ts';
import { assertExtends, assertKept, eventsOf, keysOf, metricsOf, RELEASED } from './names.ts';
import { CHECKOUT } from './program.ts';

const EXTENDER_PORT = 9464;
const consumerOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}/${metadata.uid}`;

function zone(gpuFields, allocations = []) {
  const amounts = { cpu: '8', memory: '32Gi' };
  const uuid = 'GPU-00000000-0000-0000-0000-000000000000';
  const gpus = [{ uuid, index: 0, minor: 0, model: 'H100', memory: '80Gi', healthy: true, ...gpuFields }];
  return { id: 0, capacity: amounts, allocatable: amounts, allocations, gpus };
}

describe("the release's monitor", function () {
  this.timeout(120_000);
  let node, agent, seen, replies;

  const putPod = (name, spec, phase = 'Pending', metadata = {}) =>
    node.api.put({
      kind: 'Pod',
      metadata: { name, namespace: 'shop', ...metadata },
      spec: { containers: [{ name: 'main', resources: { limits: gpu(30, 4) } }], ...spec },
      status: { phase },
    });
  const putReport = (name, status) => node.api.put({ kind: 'NodeReport', metadata: { name }, status });
  function putNode(name, cpu, memory) {
    const resources = { cpu, memory, pods: '110', ...gpu(100, 320) };
    node.api.put({
      kind: 'Node',
      metadata: { name },
      status: { capacity: resources, allocatable: resources },
    });
  }
  const post = async (verb, body) =>
    (await node.fetch(EXTENDER_PORT, `/${verb}`, { method: 'POST', body: JSON.stringify(body) })).json();

  useFakeNode(async (fakeNode) => {
    node = fakeNode;
    putNode('sound', '8', '32Gi');
    putReport('sound', { zones: [zone()] });
    putNode('malformed', '8', '32Gi');
    putReport('malformed', { zones: 'none' });
    const orphan = putReport('no-node', { zones: [zone()] });

    putNode('broken', '4', '16Gi');
    putPod('unreported', { nodeName: 'broken' }, 'Running');
    const ownerReferences = [{ kind: 'ReplicaSet', name: 'web', uid: 'web', controller: true }];
    const unfit = putPod('unfit', { nodeName: 'broken' }, 'Pending', { ownerReferences });
    const gone = ['shop/a/uid-a', 'shop/b/uid-b'];
    const allocations = gone.map((consumer) => ({ consumer, core: 60, memory: '1Gi' }));
    const pins = gone.map((consumer) => ({
      consumer,
      numaExclusive: true,
      requests: { cpu: '5', memory: '1Gi' },
    }));
    putReport('broken', {
      zones: [zone({ allocations, healthy: false, fault: 'Xid 79' }, pins)],
      waiting: [{ consumer: consumerOf(unfit), reason: 'NoRoom' }],
    });

    const extender = [
      '--extender-listen',
      `127.0.0.1:${EXTENDER_PORT}`,
      '--extender-bind',
      '--extender-wait-seconds',
      '0',
    ];
    const timing = ['--recheck-seconds', '1', '--evict-unfit', '--evict-after-seconds', '1'];
    agent = await node.start('monitor', [...extender, ...timing], {
      POD_NAMESPACE: 'ration',
      POD_IP: 'localhost',
    });
    seen = new Sightings(async () => [...eventsOf(node.api), ...metricsOf(await agent.metrics())]);
    await seen.include('Warning ReportWithoutNode on Node');
    putNode(orphan.metadata.name, '8', '32Gi');

    const pod = putPod('new');
    const candidates = { Pod: pod, NodeNames: ['sound', 'broken'] };
    const binding = { PodName: 'new', PodNamespace: 'shop', PodUID: pod.metadata.uid, Node: 'sound' };
    replies = [
      await post('filter', candidates),
      await post('prioritize', candidates),
      await post('bind', binding),
    ];
  });

  it('keeps its Events', () => seen.include(...RELEASED.events.monitor));
  it('keeps its metrics, with their types and labels', () => seen.include(...RELEASED.metrics.monitor));

  it('answers /healthz, /readyz and /metrics', async () => {
    for (const path of ['/healthz', '/readyz', '/metrics'])
      assert.equal((await agent.get(path)).status, 200, path);
  });

  it("answers the scheduler's /filter, /prioritize and /bind", () => {
    assertExtends(replies, [
      { NodeNames: ['sound'] },
      [{ Host: 'sound' }, { Host: 'broken' }],
      { Error: '' },
    ]);
  });

  it('holds the same Lease, in $POD_NAMESPACE, and advertises $POD_IP in it', () => {
    const lease = node.api.get({
      kind: 'Lease',
      metadata: { namespace: 'ration', name: 'kube-ration-monitor' },
    });
    assert.match(JSON.stringify(lease), new RegExp(`"http://localhost:${node.portFor(EXTENDER_PORT)}"`));
  });

  it('keeps the keys of ration status --cluster', async () => {
    assertKept(
      RELEASED.json.cluster,
      keysOf(JSON.parse(await node.ration('status', '--cluster', '-o', 'json'))),
    );
  });
});

describe("the release's NodeReport CRD", () => {
  const { spec } = load(readFileSync(join(CHECKOUT, 'manifests/crd.yaml'), 'utf8'));
  const { version, columns, ...identity } = RELEASED.crd;
  const served = spec.versions.find(({ name, served }) => served && name === version);

  /** A value with every field that the schema allows. */
  function sampleOf({ type, properties, items }) {
    if (items) return [sampleOf(items)];
    if (!properties) return { integer: 0, boolean: true }[type] ?? '';
    return Object.fromEntries(Object.entries(properties).map(([key, schema]) => [key, sampleOf(schema)]));
  }

  it('keeps its names, columns and fields', () => {
    assertExtends(spec, identity);
    assertKept(
      columns,
      served.additionalPrinterColumns.map(({ name, jsonPath }) => `${name} ${jsonPath}`),
    );
    assertKept(RELEASED.json.nodeReport, keysOf(sampleOf(served.schema.openAPIV3Schema).status));
  });
});

import assert from 'node:assert/strict';
import { GPU_LABELS } from '../../shared/annotation-keys.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { objectPath } from '../lab/api.ts';
import { build, INSTALL_NAMESPACE, overlay } from '../lab/manifests.ts';
import { consumer, nodeObject, pin, reportObject, share, uuidOf } from '../monitor/objects.ts';
import { samples, sampleValue } from '../samples.ts';
import { useStagedCluster } from './staged-cluster.ts';

const LEASE = {
  apiVersion: 'coordination.k8s.io/v1',
  kind: 'Lease',
  metadata: { namespace: 'kube-ration', name: 'kube-ration-monitor' },
};

describe('the monitor on a real API server', () => {
  const stage = useStagedCluster();

  it('sees each planted anomaly, records an Event on its node, and sees it mended', async () => {
    const { lab, shows } = stage;
    const planted = {
      NumaExclusiveShared: ({ zones }, [a, b]) =>
        (zones[0].allocations = [pin(a, 2, { numaExclusive: true }), pin(b, 2)]),
      ZoneCpuMismatch: ({ zones }) => (zones[0].allocatable.cpu = '7'),
      ZoneMemoryExceedsNode: ({ zones }) => (zones[0].allocatable.memory = '33.5Gi'),
      ZoneOverallocated: ({ zones }, [a, b]) => (zones[0].allocations = [pin(a, '7'), pin(b, '501m')]),
      GpuOverallocated: ({ zones }, [, b]) => zones[0].gpus[0].allocations.push(share(b, 60)),
      AllocationWithoutPod: ({ zones }, [a]) =>
        zones[0].gpus[0].allocations.push(share({ metadata: { ...a.metadata, uid: 'an-earlier-one' } }, 10)),
      PodNotReported: ({ zones }) => (zones[1].gpus[0].allocations = []),
      ReportMalformed: ({ zones }) => (zones[1].gpus[0].uuid = uuidOf(0)),
    };
    const nodes = await Promise.all(
      Object.entries(planted).map(async ([reason, plant]) => {
        const node = reason.toLowerCase();
        const pods = await stage.node(node, [60, 60]);
        const report = (edit) =>
          stage.report(
            node,
            pods.map((pod) => [share(pod, 60)]),
            (status) => edit?.(status, pods),
          );
        return { node, reason, plant, report };
      }),
    );
    await stage.node('sound', [60, 0]);
    const monitor = await stage.monitor('--recheck-seconds', '1');

    for (const { report, plant } of nodes) await report(plant);
    for (const { node, reason } of nodes) {
      await shows(monitor, 'anomalies', { node, reason }, 1);
      await stage.eventOf(nodeObject(node), reason, /./);
    }
    assert.equal(samples(await monitor.metrics(), 'ration_monitor_anomalies').length, nodes.length);
    assert.match(
      await lab.kubectl(['describe', 'node', 'gpuoverallocated']),
      /Warning +GpuOverallocated .*ration-monitor .*core 120/,
    );

    const [table, json] = await Promise.all([
      lab.ration(['status', '--cluster']),
      lab.ration(['status', '--cluster', '-o', 'json']),
    ]);
    assert.match(table.stdout, /^sound +present +2 +2 +140 +100 +0 +0$/m);
    assert.match(table.stdout, /^sound +0 +GPU-00000000 +NVIDIA H100 +0 +1 +40 +316 \(80896Mi\) +healthy$/m);
    assert.match(table.stdout, /^zonecpumismatch +ZoneCpuMismatch +the zones have 14500m/m);
    const listed = JSON.parse(json.stdout).nodes.flatMap(({ name, anomalies }) =>
      anomalies.map(({ reason }) => `${name} ${reason}`),
    );
    assert.deepEqual(listed.sort(), nodes.map(({ node, reason }) => `${node} ${reason}`).sort());

    for (const { report } of nodes) await report();
    for (const { node, reason } of nodes) {
      await shows(monitor, 'anomalies', { node, reason }, 0);
      await stage.eventOf(nodeObject(node), 'AnomalyMended', new RegExp(reason));
      assert.deepEqual(
        (await lab.events(nodeObject(node)))
          .filter(({ source }) => source.component === 'ration-monitor')
          .map(({ type }) => type),
        ['Warning', 'Normal'],
      );
    }

    await lab.delete(nodeObject('sound'));
    await shows(monitor, 'anomalies', { node: 'sound', reason: 'ReportWithoutNode' }, 1);
    await lab.delete(reportObject('sound'));
    await shows(monitor, 'anomalies', { node: 'sound' }, undefined);
  });

  it('counts a pod that no report names as timed out, with more pods than one page of a list holds', async () => {
    await stage.node('busy', [0]);
    for (let batch = 0; batch < 11; batch++)
      await Promise.all(Array.from({ length: 46 }, () => stage.pod({ nodeName: 'busy' })));
    await stage.pod({ name: 'zz-last', nodeName: 'busy', limits: gpu(10, 4) });
    const monitor = await stage.monitor('--report-timeout-seconds', '1');
    await stage.shows(monitor, 'report_timeouts_total', {}, 1);
    await stage.shows(
      monitor,
      'cached_objects',
      { kind: 'pods' },
      (await stage.lab.api('GET', '/api/v1/pods')).items.length,
    );
  });

  it('has one leader, whose place is taken when it freezes or stops, and sends the scheduler to it', async () => {
    const { lab, shows } = stage;
    await stage.node('faulty', [0]);
    await stage.report('faulty', [[]], ({ zones }) => (zones[0].allocatable.cpu = '1'));
    async function replica() {
      const address = `127.0.0.1:${await lab.machine.freePort()}`;
      const monitor = await stage.monitor(
        '--recheck-seconds',
        '1',
        '--lease-seconds',
        '6',
        '--extender-listen',
        address,
      );
      return Object.assign(monitor, { filter: `http://${address}/filter` });
    }
    async function follows(standby, leader) {
      await shows(leader, 'anomalies', { node: 'faulty' }, 1);
      await shows(standby, 'leader', {}, 0);
      await shows(standby, 'anomalies', {}, undefined);
      await standby.until('refer to the leader', async () => {
        const { status, headers } = await fetch(standby.filter, {
          method: 'POST',
          body: '{}',
          redirect: 'manual',
        });
        assert.deepEqual([status, headers.get('location')], [307, leader.filter]);
      });
    }
    const first = await replica();
    await shows(first, 'leader', {}, 1);
    const second = await replica();
    await follows(second, first);

    process.kill(first.pid, 'SIGSTOP');
    await shows(second, 'leader', {}, 1).finally(() => process.kill(first.pid, 'SIGCONT'));
    await follows(first, second);

    const { holderIdentity } = (await lab.get(LEASE)).spec;
    assert.equal(await second.stop(), 0);
    assert.notEqual((await lab.get(LEASE)).spec.holderIdentity, holderIdentity);
    await shows(first, 'leader', {}, 1);
  });

  it("evicts only controllers' pods that fit no GPU, one at a time, and only when asked to", async () => {
    const { lab, namespace } = stage;
    await stage.node('split', [0]);
    const owner = await lab.create({
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { namespace: `${namespace}`, name: 'owner' },
    });
    const ownerReferences = [
      { apiVersion: 'v1', kind: 'ConfigMap', name: 'owner', uid: owner.metadata.uid, controller: true },
    ];
    const [bare, ...owned] = await Promise.all(
      [1, 2, 3].map(() => stage.pod({ nodeName: 'split', limits: gpu(60, 4) })),
    );
    for (const pod of owned) await lab.patch(pod, { metadata: { ownerReferences } });
    await stage.report(
      'split',
      [[]],
      (status) =>
        (status.waiting = [bare, ...owned].map((pod) => ({ consumer: consumer(pod), reason: 'NoRoom' }))),
    );
    const left = async () =>
      (await lab.api('GET', `/api/v1/namespaces/${namespace}/pods`)).items.map(consumer);

    const flags = ['--evict-after-seconds', '1', '--leader-elect=false'];
    const unasked = await stage.monitor(
      ...flags,
      '--evict-interval-seconds',
      '1',
      '--kubeconfig',
      lab.kubeconfig,
    );

    // Each evicts one pod and then rests for an hour. Those that started earlier have had their chance by then.
    const asked = [];
    for (const remaining of [2, 1]) {
      asked.push(await stage.monitor(...flags, '--evict-interval-seconds', '3600', '--evict-unfit'));
      for (const monitor of asked) await stage.shows(monitor, 'evictions_total', { outcome: 'evicted' }, 1);
      assert.equal((await left()).length, remaining);
    }
    for (const pod of owned)
      await stage.eventOf(pod, 'GpuShareEvicted', /fitted no GPU of node split for 1 s \(NoRoom\)/);
    assert.deepEqual(await left(), [consumer(bare)]);
    assert.doesNotMatch(unasked.log(), /GpuShareEvicted|cannot evict/);
  });

  it('evicts pods from a draining and a failed GPU, and goes past one that its budget protects', async () => {
    const { lab, namespace } = stage;
    const pods = await stage.node('serviced', [60, 60, 60, 60]);
    const [guarded, bare, drained, failed] = pods;
    const metadata = { namespace: `${namespace}`, name: 'guard' };
    const { uid } = (await lab.create({ apiVersion: 'v1', kind: 'ConfigMap', metadata })).metadata;
    const ownerReferences = [{ apiVersion: 'v1', kind: 'ConfigMap', name: 'guard', uid, controller: true }];
    for (const pod of [guarded, drained, failed]) await lab.patch(pod, { metadata: { ownerReferences } });
    const labels = { app: 'guarded' };
    await lab.patch(guarded, { metadata: { labels } });
    const budget = await lab.create({
      ...{ apiVersion: 'policy/v1', kind: 'PodDisruptionBudget', metadata },
      spec: { minAvailable: 1, selector: { matchLabels: labels } },
    });
    const gpus = pods.map((pod) => [share(pod, 60)]);
    await stage.report('serviced', gpus, (status) => {
      for (const each of status.zones.flatMap((zone) => zone.gpus))
        Object.assign(each, each.index < 3 ? { draining: true } : { healthy: false });
      status.waiting = [{ consumer: consumer(failed), reason: 'GpuUnhealthy' }];
    });

    await stage.monitor(
      ...['--evict-unfit', '--evict-failed-after-seconds', '1', '--evict-interval-seconds', '1'],
      '--leader-elect=false',
    );
    await stage.eventOf(drained, 'GpuShareEvicted', /GPU 2 of node serviced, which is being drained/);
    await stage.eventOf(failed, 'GpuShareEvicted', /could not be moved for 1 s \(GpuUnhealthy\)/);
    await stage.eventOf(guarded, 'GpuEvictionBlocked', /PodDisruptionBudget/);
    await stage.eventOf(bare, 'GpuEvictionSkipped', /no controller/);
    const { items } = await lab.api('GET', `/api/v1/namespaces/${namespace}/pods`);
    assert.deepEqual(items.map(consumer).sort(), [guarded, bare].map(consumer).sort());

    await lab.delete(budget);
    await stage.eventOf(guarded, 'GpuShareEvicted', /being drained/);
  });

  it("evicts a pod that holds up the GPU Operator's driver upgrade", async () => {
    const { lab, namespace } = stage;
    const [pod] = await stage.node('upgraded', [60]);
    const metadata = { namespace: `${namespace}`, name: 'owner' };
    const { uid } = (await lab.create({ apiVersion: 'v1', kind: 'ConfigMap', metadata })).metadata;
    const ownerReferences = [{ apiVersion: 'v1', kind: 'ConfigMap', name: 'owner', uid, controller: true }];
    await lab.patch(pod, { metadata: { ownerReferences } });
    await stage.monitor('--evict-unfit', '--evict-after-seconds', '1', '--leader-elect=false');
    await lab.patch(nodeObject('upgraded'), {
      metadata: { labels: { 'nvidia.com/gpu-driver-upgrade-state': 'pod-restart-required' } },
      spec: { unschedulable: true },
    });
    await stage.eventOf(pod, 'GpuShareEvicted', /node upgraded, where the GPU Operator has tried/);
  });

  describe('with the component node-status', () => {
    const node = nodeObject('labelled');
    let objects;
    const install = async (kind) => {
      for (const object of objects.filter((each) => each.kind.startsWith(kind)))
        await stage.lab.create(object);
    };
    before(async () => {
      const all = await build(overlay({ components: ['node-status'] }));
      objects = all.filter(({ metadata }) => metadata.name.endsWith('-node-status'));
    });
    afterEach(async () => {
      for (const object of objects) await stage.lab.delete(object);
    });

    it('keeps the labels and the condition in step with the report, once it has the right', async () => {
      const { lab } = stage;
      const has = (labels, ...conditions) =>
        eventually(async () => {
          const { metadata, status } = await lab.get(node);
          assert.deepEqual(
            Object.entries(metadata.labels).map((label) => label.join('=').replace('kube-ration.io/', '')),
            [...labels, 'staged=true'],
          );
          assert.deepEqual(
            status.conditions.map(({ type, status }) => `${type}=${status}`),
            ['Ready=True', ...conditions],
          );
        }, lab.patience);
      await install('ValidatingAdmissionPolicy');
      await stage.node('labelled', [0, 0]);
      await stage.report('labelled', [[], []], (status) => (status.driverVersion = '550.54.15'));
      const monitor = await stage.monitor('--node-status', '--leader-elect=false');
      await stage.eventOf(node, 'NodeStatusNotWritten', /HTTP 403.*install the component node-status/);

      await install('ClusterRole');
      const h100 = ['gpu.count=2', 'gpu.driver=550.54.15', 'gpu.memory=81920', 'gpu.product=NVIDIA-H100'];
      await has(h100, 'GpusHealthy=True');
      await lab.patch(node, { metadata: { labels: { 'kube-ration.io/gpu.count': '9' } } });
      await has(h100, 'GpusHealthy=True');

      await stage.report('labelled', [[], []], (status) => {
        status.driverVersion = null;
        Object.assign(status.zones[1].gpus[0], { model: 'Tesla T4', memory: '15Gi', healthy: false });
      });
      await has(['gpu.count=2', 'gpu.memory=15360', 'gpu.product=mixed'], 'GpusHealthy=False');

      await lab.delete(reportObject('labelled'));
      await has([]);
      const writes = sampleValue(await monitor.metrics(), 'ration_monitor_node_writes_total', {
        outcome: 'failed',
      });
      assert.ok(writes > 0);
    });

    it('may change nothing else of a node', async () => {
      const { lab } = stage;
      await install('');
      await stage.node('labelled', [0]);
      await lab.annotate(node, { note: 'kept' });
      const patch = (subresource, body) =>
        lab.kubectl([
          ...['--as', `system:serviceaccount:${INSTALL_NAMESPACE}:kube-ration-monitor`],
          ...[
            'patch',
            'node',
            'labelled',
            '--dry-run=server',
            `--subresource=${subresource}`,
            '-p',
            JSON.stringify(body),
          ],
        ]);
      const condition = (fields) => ({ status: { conditions: [fields] } });
      for (const [subresource, body, message] of [
        ['', { spec: { unschedulable: true } }, /only a node's GPU labels/],
        ['', { spec: { taints: null } }, /only a node's GPU labels/],
        ['', { metadata: { finalizers: ['a.test/b'] } }, /only a node's GPU labels/],
        ['', { metadata: { labels: { 'kube-ration.io/gpu': 'true' } } }, /no label but/],
        ['', { metadata: { labels: { 'kube-ration.io/staged': null } } }, /no label but/],
        ['status', { metadata: { labels: { zone: 'b' } } }, /no label but/],
        [
          'status',
          { metadata: { annotations: { 'kube-ration.io/gpu-drain': '0' } } },
          /only a node's GPU labels/,
        ],
        ['status', condition({ type: 'Ready', status: 'False' }), /nothing in a node's status/],
        ['status', condition({ type: 'Ready', $patch: 'delete' }), /nothing in a node's status/],
        ['status', condition({ type: 'DiskPressure', status: 'True' }), /nothing in a node's status/],
        ['status', { status: { allocatable: { cpu: '1' } } }, /nothing in a node's status/],
        ['status', { status: { images: [{ names: ['a'] }] } }, /nothing in a node's status/],
      ])
        await eventually(() => assert.rejects(patch(subresource, body), message), lab.patience);
      await patch('', {
        metadata: { labels: Object.fromEntries(Object.values(GPU_LABELS).map((key) => [key, '1'])) },
      });
      await patch('status', condition({ type: 'GpusHealthy', status: 'True' }));
      await lab.api('PATCH', `${objectPath(node)}/status`, { status: { allocatable: { cpu: '1' } } });
    });
  });

  it('names the right that `ration status --cluster` lacks', async () => {
    const { status, stderr } = await stage.lab.ration([
      'status',
      '--cluster',
      '--kubeconfig',
      await stage.lab.accounts.kubeconfig('blkio'),
    ]);
    assert.match(stderr, /^ration: GET .* HTTP 403: .*cannot list resource/);
    assert.equal(status, 1);
  });

  it('is never shown a report that breaks the schema', async () => {
    for (const edit of [
      ({ zones }) => (zones[0].capacity.cpu = 'many'),
      ({ zones }) => (zones[1].id = 0),
      ({ zones }) => zones[0].gpus[0].allocations.push({ consumer: 'no-uid', core: 1, memory: 1 }),
      ({ zones }) => delete zones[0].gpus[0].healthy,
    ])
      await assert.rejects(stage.lab.create(reportObject('broken', [[]], edit)), { status: 422 });
  });
});

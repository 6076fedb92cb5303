import assert from 'node:assert/strict';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { consumer, nodeObject, pin, reportObject, share, uuidOf } from '../monitor/objects.ts';
import { samples } from '../samples.ts';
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

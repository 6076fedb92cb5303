import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { gpu, vcuda, VCUDA_CORE, VCUDA_MEMORY } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { attempt } from '../lab/command.ts';
import { consumer, reportObject } from '../monitor/objects.ts';
import { samples, sampleValue } from '../samples.ts';
import { useGpuNode } from './gpu-node.ts';

const CRD = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: 'nodereports.kube-ration.io' },
};

function useMonitoredNode(options) {
  const node = useGpuNode(options);
  node.report = () => node.lab.get(reportObject(node.lab.nodeName));
  /** Waits until each GPU's consumers are these pods. */
  node.reports = (...gpus) =>
    eventually(async () => {
      const reported = (await node.report()).status.zones.flatMap((zone) => zone.gpus);
      assert.deepEqual(
        reported.map(({ allocations }) => allocations.map((each) => each.consumer)),
        gpus.map((pods) => pods.map(consumer)),
      );
    }, node.lab.patience);
  node.watch = async (...args) => {
    node.monitor = await (await node.lab.startAgent('monitor', ['--leader-elect=false', ...args])).ready();
  };
  afterEach(() => node.monitor?.stop());
  return node;
}

describe("a real node's NodeReport", () => {
  const node = useMonitoredNode();

  it('belongs to its Node, has its columns, and raises no anomaly under churn', async () => {
    const { lab, namespace } = node;
    await node.reports([], []);
    await node.watch('--recheck-seconds', '10');
    const { uid } = (await lab.api('GET', `/api/v1/nodes/${lab.nodeName}`)).metadata;
    assert.deepEqual(
      (await node.report()).metadata.ownerReferences.map((owner) => [owner.kind, owner.uid]),
      [['Node', uid]],
    );
    const lasting = await node.start({ limits: gpu(60, 16) });
    await node.reports([lasting], []);
    assert.match(
      await lab.kubectl(['get', 'nodereports']),
      /^NAME +GPUS +HEALTHY +PODS +WAITING +FREE-CORE +LARGEST-FREE +FREE-MEMORY +AGE\nlab +2 +2 +1 +0 +140 +100 +\d+Mi /,
    );

    // One name is used again and again, one pod comes already bound, and one ends by itself.
    const until = performance.now() + 11_000;
    let pods = 1;
    async function churn(live) {
      do {
        await lab.delete(await live());
        pods++;
      } while (performance.now() < until);
    }
    await Promise.all([
      churn(() => node.start({ name: 'same', limits: gpu(20, 8), initContainers: [{ limits: gpu(30, 4) }] })),
      churn(() => node.start({ limits: gpu(30, 8), nodeName: lab.nodeName })),
      churn(async () =>
        lab.waitSucceeded(
          await node.create({ namespace, limits: gpu(10, 4), script: 'sleep 1', restartPolicy: 'Never' }),
        ),
      ),
    ]);
    await node.reports([lasting], []);
    const page = await node.monitor.metrics();
    assert.deepEqual(samples(page, 'ration_monitor_anomalies'), []);
    assert.equal(sampleValue(page, 'ration_monitor_report_lag_seconds_count'), pods);

    const writes = async () => samples(await node.agent.metrics(), 'ration_gpu_node_report_writes_total');
    const before = await writes();
    assert.deepEqual(
      before.map(({ labels }) => labels.outcome),
      ['written'],
    );
    await sleep(1000);
    assert.deepEqual(await writes(), before);
  });

  it("lets the monitor evict a ReplicaSet's pod that the node's totals let in", async () => {
    const { lab, namespace } = node;
    const tenants = [await node.start({ limits: gpu(60, 4) }), await node.start({ limits: gpu(60, 4) })];
    await node.watch('--evict-unfit', '--evict-after-seconds', '1');
    const labels = { app: 'stuck' };
    const set = await lab.create({
      apiVersion: 'apps/v1',
      kind: 'ReplicaSet',
      metadata: { namespace: `${namespace}`, name: 'stuck' },
      spec: {
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: lab.pod({ limits: gpu(60, 4) }).spec },
      },
    });
    await node.monitor.until('evict', () =>
      assert.match(node.monitor.log(), /stuck-.*fitted no GPU of node lab for 1 s \(NoRoom\)/),
    );
    await node.eventOf(set, 'SuccessfulCreate', /Created pod.*\nCreated pod/);
    await lab.delete(set);
    await node.reports(...tenants.map((pod) => [pod]));
  });

  it("shows a GPU that the node's annotations cordon and drain, which can be reset once it is empty", async () => {
    const { lab, driver } = node;
    const annotate = (...edits) =>
      lab.kubectl(['annotate', 'node', lab.nodeName, ...edits.map((edit) => `kube-ration.io/${edit}`)]);
    const shows = (expected) =>
      eventually(async () => {
        const { driverVersion, zones } = (await node.report()).status;
        const { restriction, draining, released } = zones.flatMap(({ gpus }) => gpus)[0];
        assert.deepEqual([driverVersion, restriction, draining, released], [driver.version, ...expected]);
      }, lab.patience);
    const reset = (index) => attempt([driver.holder, '--gpu-reset', '-i', index]);

    const earlier = await node.start({ limits: gpu(30, 4) });
    try {
      await annotate('gpu-cordon=0');
      await shows(['Cordoned', undefined, undefined]);
      const later = await node.start({ limits: gpu(30, 4) });
      await node.reports([earlier], [later]);

      await annotate(`gpu-drain=${driver.gpus[0].uuid}`);
      await shows(['Draining', true, undefined]);
      await lab.delete(earlier);
      await shows(['Draining', true, true]);
      assert.deepEqual([(await reset('0')).status, (await reset('1')).status], [0, 1]);
      await node.allocatable('100', '317');
    } finally {
      await annotate('gpu-cordon-', 'gpu-drain-');
    }
    await shows([undefined, undefined, undefined]);
    await node.allocatable();
  });

  it('is not needed: without the CRD the plugin says so once, and publishes when it comes', async () => {
    const { lab, agent } = node;
    const { spec } = await lab.get(CRD);
    await agent.stop();
    await lab.delete(CRD);
    let pod;
    try {
      await (await agent.start()).ready();
      await node.allocatable();
      pod = await node.start({ limits: gpu(10, 4) });
      assert.match((await lab.ration(['status', '--cluster'])).stderr, /no NodeReport CRD/);
    } finally {
      await lab.create({ ...CRD, spec });
    }
    await node.reports([pod], []);
    assert.deepEqual(
      agent
        .log()
        .split('\n')
        .filter((line) => /nodereport/i.test(line))
        .map((line) => JSON.parse(line).reason),
      ['the cluster has no NodeReport CRD; apply manifests/crd.yaml'],
    );
  });
});

describe('the NodeReport of a node that stands in for gpu-manager', () => {
  const node = useMonitoredNode({ args: ['--compat', 'gpu-manager'], resources: [VCUDA_CORE, VCUDA_MEMORY] });

  it('lets the extender place pods that use its names', async () => {
    const { lab } = node;
    const address = `127.0.0.1:${await lab.machine.freePort()}`;
    const pod = await node.start({ limits: vcuda(60, 1) });
    await node.reports([pod], []);
    await node.watch('--extender-listen', address);
    async function fits(limits) {
      const Pod = lab.pod({ name: 'what-if', limits });
      Pod.metadata.uid = 'what-if';
      const response = await fetch(`http://${address}/filter`, {
        method: 'POST',
        body: JSON.stringify({ Pod, NodeNames: ['lab'] }),
      });
      return (await response.json()).NodeNames.length === 1;
    }
    assert.deepEqual(
      [await fits(vcuda(60, 1)), await fits(vcuda(100)), await fits(vcuda(200))],
      [true, true, false],
    );
  });
});

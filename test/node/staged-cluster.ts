import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { Lab } from '../lab/lab.ts';
import { nodeObject, reportObject, share } from '../monitor/objects.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { sampleValue } from '../samples.ts';

const STAGED = 'kube-ration.io/staged';

/**
 * Call inside `describe`. Stages Nodes that have no kubelet, with pods and reports, on the real API server. Each
 * test's objects, and the monitors that it starts, go when it ends.
 */
export function useStagedCluster() {
  let objects, monitors;
  const stage = {
    async monitor(...args) {
      const monitor = await stage.lab.startAgent('monitor', args);
      monitors.push(monitor);
      return monitor.ready();
    },

    /** Waits until `ration_monitor_NAME` has this value. */
    shows: (monitor, name, labels, value) =>
      monitor.until(`show ${value} for ${name} ${JSON.stringify(labels)}`, async () =>
        assert.equal(sampleValue(await monitor.metrics(), `ration_monitor_${name}`, labels), value),
      ),

    /** A node with a report, and on each GPU a running pod that holds this much core. Gives those pods. */
    async node(name, cores) {
      const { metadata, status, ...rest } = nodeObject(name, { gpus: cores.length });
      const node = await stage.lab.create({
        ...rest,
        metadata: { ...metadata, labels: { [STAGED]: 'true' } },
        spec: { taints: [{ key: STAGED, effect: 'NoSchedule' }] },
        status: { ...status, conditions: [{ type: 'Ready', status: 'True' }] },
      });
      objects.push(node, reportObject(name));
      const pods = await Promise.all(
        cores.map((core) => core > 0 && stage.pod({ nodeName: name, limits: gpu(core, 4) })),
      );
      await stage.report(
        name,
        pods.map((pod, index) => (pod ? [share(pod, cores[index])] : [])),
      );
      await Promise.all(pods.filter(Boolean).map(stage.run));
      return pods;
    },

    /** Creates or replaces a report. It takes the arguments of `reportObject`. */
    report(...args) {
      const report = reportObject(...args);
      return stage.lab.patch(report, report).catch(() => stage.lab.create(report));
    },

    /** A pod that only the staged nodes take. */
    pod: (options) =>
      stage.lab.create(
        stage.lab.pod({
          namespace: stage.namespace,
          nodeSelector: { [STAGED]: 'true' },
          tolerations: [{ operator: 'Exists' }],
          // No kubelet is there to say that it has stopped.
          terminationGracePeriodSeconds: 0,
          ...options,
        }),
      ),

    run: ({ metadata }) =>
      stage.lab.api('PATCH', `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}/status`, {
        status: { phase: 'Running' },
      }),

    /** Waits for an Event about `object` with this reason and a message that matches. */
    eventOf: (object, reason, pattern) =>
      eventually(async () => {
        const events = (await stage.lab.events(object)).filter((event) => event.reason === reason);
        assert.match(events.map(({ message }) => message).join('\n'), pattern);
      }, stage.lab.patience),
  };

  before(async () => {
    stage.lab = Lab.current();
    // This installs the CRD.
    await stage.lab.accounts.kubeconfig('monitor');
    // An earlier file's agent may have left a report, of pods that are gone.
    await stage.lab.delete(reportObject(stage.lab.nodeName));
  });
  beforeEach(async () => {
    [objects, monitors] = [[], []];
    stage.namespace = await stage.lab.namespace();
  });
  afterEach(async function () {
    if (this.currentTest.state === 'failed')
      for (const monitor of monitors) console.error(monitor.log().split('\n').slice(-20).join('\n'));
    await Promise.all(monitors.map((monitor) => monitor.stop()));
    await stage.lab.api('DELETE', `/api/v1/namespaces/${stage.namespace}/pods`, { gracePeriodSeconds: 0 });
    await stage.namespace.delete();
    for (const object of objects) await stage.lab.delete(object);
  });
  return stage;
}

import assert from 'node:assert/strict';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { PodReconciler } from '../blkio-sidecar/pod-reconciler.ts';
import { PodCache } from '../dist/device-plugin/allocations/pod-cache.js';
import { Cluster } from '../monitor/cluster/cluster.ts';
import { storageNode, WRITE_BPS } from './blkio-sidecar/storage-node.ts';
import { writeMachine } from './device-plugin/cpus/machine-tree.ts';
import { CORE, gpu, MEMORY } from './device-plugin/gpu-pod.ts';
import { useSimulatedNode } from './device-plugin/simulated-node.ts';
import { eventually } from './eventually.ts';
import { nodeObject } from './monitor/objects.ts';
import { useSimulatedCluster } from './monitor/simulated-cluster.ts';
import { useScratch } from './scratch.ts';

const REWRITES = 100;
/** Eight cards of 80 GB, with their memory. */
const UNITS = { [CORE]: 800, [MEMORY]: 2560 };

setFlagsFromString('--expose-gc');
const gc = runInNewContext('gc');

/** Gives the pod the status that kubelet 1.36 writes: every device ID, in another order each time. */
function rewrite(api, pod, turn) {
  const allocatedResourcesStatus = Object.entries(UNITS).map(([name, count]) => ({
    name,
    resources: Array.from({ length: count }, (_, i) => ({
      resourceID: `memory-${(i + turn) % count}`,
      health: 'Healthy',
    })),
  }));
  const stored = api.update(pod, (each) => {
    const [first = { name: 'main' }] = each.status?.containerStatuses ?? [];
    each.status = { ...each.status, containerStatuses: [{ ...first, allocatedResourcesStatus }] };
  });
  api.expire();
  return JSON.stringify(stored).length;
}

/** Notes the UID that `uidOf` finds in each call of this method, or `all`. */
function callsOf(scratch, object, method, uidOf) {
  const uids = [];
  const original = object[method];
  object[method] = function (...args) {
    uids.push(uidOf(...args));
    return original.apply(this, args);
  };
  scratch.defer(() => (object[method] = original));
  return uids;
}

/** Rewrites the pod's status again and again. `uids` are the pods that the agent works on. */
async function costsNothingIn(api, pod, uids) {
  async function heapAfter(rewrites) {
    for (let turn = 0; turn < rewrites; turn++) {
      assert.ok(rewrite(api, pod, turn) > 150_000);
      await eventually(() => assert.equal(api.unsentBytes, 0), { intervalMs: 1 });
    }
    // Once the agent has seen this pod, it has seen every earlier event.
    const { metadata } = api.put({
      ...{ kind: 'Pod', metadata: { namespace: 'shop', name: `after-${rewrites}` } },
      spec: { nodeName: pod.spec.nodeName, containers: [{ name: 'main' }] },
    });
    await eventually(() => assert.ok(uids.includes(metadata.uid)));
    gc();
    return process.memoryUsage().heapUsed;
  }
  const before = await heapAfter(10);
  const requests = api.requests.length;
  uids.length = 0;
  const growth = (await heapAfter(REWRITES)) - before;
  // A periodic pass, a late write of the report or a renewed watch may fall in this time.
  const passes = uids.filter((uid) => uid === pod.metadata.uid || uid === 'all');
  assert.ok(passes.length < REWRITES / 10, `${passes.length} passes`);
  const later = api.requests.slice(requests);
  assert.ok(later.length < REWRITES / 10, JSON.stringify(later));
  // Keeping them would take over 15 MB.
  assert.ok(growth < 4e6, `${growth} bytes`);
}

describe('a pod whose status lists every device ID, and is rewritten at each sync', function () {
  this.timeout(180_000);
  const scratch = useScratch();

  describe('in the GPU agent', () => {
    const node = useSimulatedNode();
    it('causes no stream of passes or requests, and no growth of memory', async () => {
      const uids = callsOf(scratch, PodCache.prototype, 'emit', (event, pods) =>
        event === 'podChange' ? pods[0].metadata.uid : 'all',
      );
      node.api.put(nodeObject('node'));
      writeMachine(node.dir);
      await node.startAgent();
      const pod = await node.admit('large', gpu(200, 8));
      await node.granted('large');
      await eventually(() =>
        assert.match(
          JSON.stringify(node.api.get({ kind: 'NodeReport', metadata: { name: 'node' } })),
          /large/,
        ),
      );
      await costsNothingIn(node.api, pod, uids);
    });
  });

  describe('in the sidecar', () => {
    it('causes no stream of passes or requests, and no growth of memory', async () => {
      const uids = callsOf(scratch, PodReconciler.prototype, 'reconcile', (pod) => pod.metadata.uid);
      const node = await storageNode(scratch);
      const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' } });
      await node.start();
      await node.said(pod, 'IoLimitApplied');
      await costsNothingIn(node.api, pod, uids);
    });
  });

  describe('in the monitor', () => {
    const cluster = useSimulatedCluster();
    it('causes no stream of audits or requests, and no growth of memory', async () => {
      const uids = callsOf(scratch, Cluster.prototype, 'emit', (event, pod) =>
        event === 'pod' ? pod.uid : event === 'synced' && 'all',
      );
      const [pod] = cluster.addNode('a', [30]);
      await cluster.start();
      await costsNothingIn(cluster.api, pod, uids);
    });
  });
});

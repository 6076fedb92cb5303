import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startBlkioAgent } from '../../blkio-sidecar/agent.ts';
import { instanceName } from '../../blkio-sidecar/instance.ts';
import { eventually } from '../eventually.ts';
import { agentService } from '../fakes/agent-service.ts';
import { ApiServer } from '../fakes/api-server.ts';
import { NodeTree } from '../fakes/node-tree.ts';
import { Runtime } from '../fakes/runtime.ts';
import { claimSource, podWithVolumes, putClaim } from '../fakes/storage.ts';

export const WRITE_BPS = 'kube-ration.io/write-bps';
export const MI = 2 ** 20;

/** The sidecar among fakes, with the disks 7:1 to 7:3. Everything stops when the test ends. */
export async function storageNode(scratch, mode = 'v2') {
  const tree = new NodeTree(scratch.dir(), { mode });
  const api = await ApiServer.listen(tree.root);
  const runtime = await Runtime.listen(join(tree.root, 'cri.sock'));
  scratch.defer(() => (runtime.stop(), api.close()));
  for (const minor of [1, 2, 3]) tree.blockDevice(`loop${minor}`, `7:${minor}`);
  const stateDir = join(tree.root, 'state');

  const node = {
    ...{ tree, api, runtime, stateDir },

    async start({ drivers = [], ...options } = {}) {
      const service = await agentService('blkio', stateDir, instanceName(drivers));
      scratch.defer(() => service.stop());
      const { kubeletRoot, procRoot, sysRoot, kernel } = tree;
      await service.launch(() =>
        startBlkioAgent(service, {
          ...{ nodeName: 'here', kubeconfig: api.kubeconfig, criEndpoint: runtime.endpoint, drivers },
          ...{ kubeletRoot, procRoot, sysRoot, cgroupFs: kernel, floors: { bps: BigInt(MI), iops: 100n } },
          ...{ liftTerminating: false, resyncMs: 3_600_000, pendingGraceMs: 60_000, ...options },
        }),
      );
      return Object.assign(service, {
        pods: async () => (await service.report()).status.pods,
        metrics: async () => (await service.get('/metrics')).body,
        /** Waits until the first pod's volume has these fields, and gives it. */
        volume: (fields, name = 'data') =>
          eventually(async () => {
            const volume = (await service.pods())[0].volumes.find((each) => each.name === name);
            assert.deepEqual({ ...volume, ...fields }, volume);
            return volume;
          }),
      });
    },

    /**
     * A running pod. Each volume has a claim `POD-VOLUME` made with its options, unless it has a `source`,
     * and is mounted if it has a `device`. Gives the pod, with its `claims` and its `cgroup`.
     */
    addPod({ name = 'db-0', annotations, volumes = { data: { device: '7:1' } } } = {}) {
      const sources = Object.entries(volumes).map(([each, { source }]) => [
        each,
        source ?? claimSource(`${name}-${each}`),
      ]);
      const manifest = podWithVolumes({
        name,
        uid: randomUUID(),
        annotations,
        volumes: Object.fromEntries(sources),
      });
      const claims = {};
      for (const [each, options] of Object.entries(volumes)) {
        if (!options.source) claims[each] = putClaim(api, `${name}-${each}`, options).claim;
        if (options.device)
          tree.mount(tree.volumePath(manifest, options.source ? each : `pv-${name}-${each}`), options);
      }
      const container = tree.container(runtime, manifest, 'main');
      return { ...api.put(manifest), claims, container, cgroup: tree.podCgroup(manifest) };
    },

    ioMaxFile: (pod) => join(tree.ioDir(pod.cgroup), 'io.max'),

    /** The pod's `io.max` lines, sorted and without the keys that are `max`. */
    rules: (pod) =>
      readFileSync(node.ioMaxFile(pod), 'utf8')
        .replace(/ \w+=max/g, '')
        .split('\n')
        .filter(Boolean)
        .sort(),

    holds: (pod, ...rules) => eventually(() => assert.deepEqual(node.rules(pod), rules)),

    /** Waits until exactly these Events have come, by reason, and gives their messages. */
    said: (pod, ...reasons) =>
      eventually(() => {
        assert.deepEqual(
          api.events(pod).map(({ reason }) => reason),
          reasons,
        );
        return api.events(pod).map(({ message }) => message);
      }),
  };
  return node;
}

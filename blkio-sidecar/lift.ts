import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { type CgroupFs, Cgroups } from '../shared/cgroup/index.js';
import { CheckpointStore } from '../shared/checkpoint/index.js';
import { CriClient } from '../shared/cri/index.js';
import { KubeClient, type Pod, podLabel, podSchema } from '../shared/kube/index.js';
import { codeOf, ignoring, type Logger, messageOf } from '../shared/service/index.js';
import type { LiftResult } from '../shared/service/lift-result.js';
import { BLKIO_CHECKPOINT_FORMAT, type PodEntry } from './checkpoint.js';
import { applyPlan, readActualLimits } from './controls/throttles.js';
import { type ResolvedVolume, planDevices } from './plan.js';
import { claimListing, type ClaimLookup, readVolume } from './targets/claims.js';
import { KubeletVolumes } from './targets/kubelet-volumes.js';
import { PodCgroups } from './targets/pod-cgroups.js';
import { claimNames, describeVolumes, type PodVolume } from './targets/pod-volumes.js';
import { claimSchema } from './targets/storage-objects.js';
import { type DeviceSources, findDevices } from './targets/volume-devices.js';

const STATE_FILE = /^blkio(-.+)?\.state$/;

interface IoLiftOptions {
  nodeName: string;
  kubeconfig?: string;
  kubeletRoot: string;
  criEndpoint?: string;
  stateDir: string;
  log: Logger;
  procRoot?: string;
  sysRoot?: string;
  cgroupFs?: CgroupFs;
}

interface LiftDependencies {
  client: KubeClient;
  cgroups: Cgroups;
  podCgroups: PodCgroups;
  devices: DeviceSources;
}

/** Lifts every limit that a sidecar with state in `stateDir` owns, and no others. */
export async function liftIoLimits(options: IoLiftOptions): Promise<LiftResult> {
  const { stateDir } = options;
  const result: LiftResult = { lifted: [], failures: [] };
  const names = (await readdir(stateDir).catch(ignoring('ENOENT'))) ?? [];
  for (const path of names.filter((name) => STATE_FILE.test(name)).map((name) => join(stateDir, name))) {
    try {
      const store = await CheckpointStore.open(path, BLKIO_CHECKPOINT_FORMAT);
      try {
        const owners = store.value.pods.filter(({ owned }) => owned.length > 0);
        const done = owners.length > 0 ? await liftPods(owners, options, result) : [];
        // Last good values stay. A sidecar that starts again must record its Events again.
        await store.update((state) => ({
          ...state,
          pods: state.pods.map((entry) =>
            done.includes(entry.uid) ? { ...entry, owned: [], announced: [] } : entry,
          ),
        }));
      } finally {
        await store.close();
      }
    } catch (error) {
      result.failures.push(
        codeOf(error) === 'locked' ? `a sidecar still holds ${path}: stop it first` : messageOf(error),
      );
    }
  }
  return result;
}

/** Returns the UIDs of the pods that have none of our limits left. */
async function liftPods(
  entries: readonly PodEntry[],
  options: IoLiftOptions,
  result: LiftResult,
): Promise<string[]> {
  const { nodeName, procRoot = '/proc', sysRoot = '/sys' } = options;
  const cgroups = await Cgroups.discover({ procRoot, fs: options.cgroupFs });
  const client = new KubeClient({ kubeconfig: options.kubeconfig });
  const cri = new CriClient({ endpoint: options.criEndpoint });
  const podCgroups = new PodCgroups(cgroups, cri, options.log, () => undefined);
  const devices = { kubelet: new KubeletVolumes(options.kubeletRoot, procRoot), sysRoot };
  try {
    const reply = await client.request('GET', '/api/v1/pods', {
      query: { fieldSelector: `spec.nodeName=${nodeName}` },
    });
    const pods = z.object({ items: z.array(podSchema) }).parse(reply).items;
    const done: string[] = [];
    for (const entry of entries) {
      const pod = pods.find(({ metadata }) => metadata.uid === entry.uid);
      const label = pod ? podLabel(pod) : `pod ${entry.uid}`;
      try {
        if (pod) {
          await liftPod(pod, entry, { client, cgroups, podCgroups, devices }, (limit) =>
            result.lifted.push(`${label}: ${limit}`),
          );
        } else if (await cgroups.ofPod(entry.uid, 'io').catch(ignoring('not-found'))) {
          throw new Error(
            `it has a cgroup, but the API server does not show it on node "${nodeName}"; check --node-name`,
          );
        }
        done.push(entry.uid);
      } catch (error) {
        result.failures.push(`${label}: ${messageOf(error)}`);
      }
    }
    return done;
  } finally {
    devices.kubelet.close();
    podCgroups.close();
    cri.close();
    client.close();
  }
}

async function liftPod(
  pod: Pod,
  { owned }: PodEntry,
  deps: LiftDependencies,
  onLifted: (limit: string) => void,
): Promise<void> {
  const { fs } = deps.cgroups;
  const { cgroups, condition } = await deps.podCgroups.targetsOf(pod);
  if (condition && pod.status.containerStatuses.some(({ state }) => state.running))
    throw new Error(condition.message);

  const resolved: ResolvedVolume[] = [];
  const unresolved: { keys: ResolvedVolume['owned']; why: string }[] = [];
  for (const volume of await volumesOf(pod, deps.client)) {
    const { name } = volume;
    const keys = owned.find((each) => each.volume === name)?.keys;
    if (!keys) continue;
    const found = await findDevices(pod, volume, deps.devices, { wasLive: false, isLaunched: false });
    if (found.condition) unresolved.push({ keys, why: `volume "${name}": ${found.condition.message}` });
    else resolved.push({ name, devices: found.devices, owned: keys, decisions: [], formerDevices: [] });
  }
  const plan = planDevices(resolved);
  const { writes, conditions } = await applyPlan(fs, cgroups, () => plan);
  new Set(writes.map(({ key, device }) => `${key} on ${device}`)).forEach(onLifted);

  // A volume whose device is not known matters only while the pod has a limit that could be its.
  const left = [...(await readActualLimits(fs, cgroups)).values()].flatMap((byDevice) => [
    ...byDevice.values(),
  ]);
  const problems = [
    ...[...conditions.values()].map(({ message }) => message),
    ...unresolved
      .filter(({ keys }) => keys.some((key) => left.some((limits) => key in limits)))
      .map(({ why }) => why),
  ];
  if (problems.length > 0) throw new Error(problems.join('; '));
}

async function volumesOf(pod: Pod, client: KubeClient): Promise<PodVolume[]> {
  const claims = new Map<string, ClaimLookup>();
  for (const name of claimNames(pod)) {
    const missing = (error: unknown): ClaimLookup => ({
      missing: `cannot read PVC ${name}: ${messageOf(error)}`,
    });
    claims.set(name, await readClaim(client, pod.metadata.namespace, name).catch(missing));
  }
  return describeVolumes(pod, {
    claim: (_, name) => claims.get(name) ?? { missing: `PVC ${name} was not read` },
    storageClass: () => undefined,
  });
}

async function readClaim(client: KubeClient, namespace: string, name: string): Promise<ClaimLookup> {
  const { path, ...query } = claimListing(namespace, name);
  const reply = await client.request('GET', path, { query });
  const [claim] = z.object({ items: z.array(claimSchema) }).parse(reply).items;
  if (!claim?.spec.volumeName) return { missing: `PVC ${name} is gone, or not bound` };
  return { claim, volume: await readVolume(client, claim.spec.volumeName) };
}

import { carinaKeys } from '../shared/annotation-keys.js';
import { type CgroupFs, IO_KEYS, type IoKey } from '../shared/cgroup/index.js';
import { type KubeClient, podHasEnded } from '../shared/kube/index.js';
import { messageOf } from '../shared/service/index.js';
import type { PodEntry } from './checkpoint.js';
import { applyPlan, readActualLimits } from './controls/throttles.js';
import { planDevices, type ResolvedVolume } from './plan.js';
import { decidePod } from './policy/pod-policy.js';
import { claimListing, type ClaimLookup, readVolume } from './targets/claims.js';
import type { PodCgroups } from './targets/pod-cgroups.js';
import { claimNames, describeVolumes, type PodVolume } from './targets/pod-volumes.js';
import type { PolicyLookup } from './targets/policy-watch.js';
import { type Claim, claimSchema, isObjectName, type StorageClass } from './targets/storage-objects.js';
import type { StoragePod } from './targets/storage-pod.js';
import { type DeviceSources, findDevices } from './targets/volume-devices.js';

export interface PodLiftDependencies {
  client: KubeClient;
  fs: CgroupFs;
  podCgroups: PodCgroups;
  devices: DeviceSources;
  /** Absent while a sidecar runs. Only what is recorded is then lifted. */
  classes: StorageClass[] | undefined;
  namespaceOf: (name: string) => PolicyLookup;
  attributesClassOf: (name: string) => PolicyLookup;
  /** Whether a sidecar is known to have managed a driver's volumes. Undefined if its state was lost. */
  wasManaged: (driver: string) => boolean | undefined;
  /** Whether a throttle may come from a sidecar whose state was lost. `cgroup` counts from the top of the tree. */
  isInherited: (cgroup: string, key: IoKey) => boolean;
}

const ANY_POLICY = { floors: { bps: 0n, iops: 0n }, drivers: [], liftTerminating: false };

/** Lifts the limits of one pod that are recorded as ours or asked for. Throws if one that may be ours is left. */
export async function liftPod(
  pod: StoragePod,
  owned: PodEntry['owned'],
  deps: PodLiftDependencies,
  onLifted: (limit: string) => void,
): Promise<void> {
  if (podHasEnded(pod)) return;
  const { cgroups, condition } = await deps.podCgroups.targetsOf(pod);
  if (condition && pod.status.containerStatuses.some(({ state }) => state.running))
    throw new Error(condition.message);

  const resolved: ResolvedVolume[] = [];
  const unresolved: { keys: IoKey[]; why: string }[] = [];
  const context = {
    volumes: await volumesOf(pod, deps),
    namespace: deps.namespaceOf(pod.metadata.namespace),
  };
  const policy = decidePod(pod, context, () => ({}), ANY_POLICY);
  // Scratch space and the like have a policy only while a key is set.
  const unasked = context.volumes
    .filter(
      (volume) =>
        owned.some((each) => each.volume === volume.name) &&
        !policy.volumes.some((each) => each.volume === volume),
    )
    .map((volume) => ({ volume, decisions: [] }));
  for (const { volume, decisions } of [...policy.volumes, ...unasked]) {
    const { name } = volume;
    const recorded = owned.flatMap((each) => (each.volume === name ? each.keys : []));
    const wasManaged = !('driver' in volume) || deps.wasManaged(volume.driver);
    // carina sets the limits of its own annotations too.
    const isOurs = (key: IoKey): boolean =>
      wasManaged ?? !carinaKeys(key).some((annotation) => annotation in pod.metadata.annotations);
    const asked = decisions.flatMap(({ key, value }) =>
      deps.classes && value !== 'unlimited' && isOurs(key) ? key : [],
    );
    const keys = [...recorded, ...asked];
    const found = await findDevices(pod, volume, deps.devices, { wasLive: false, isLaunched: false });
    const isUsed = pod.volumes.find((each) => each.name === name)?.used ?? true;
    if (!found.condition)
      resolved.push({ name, devices: found.devices, owned: keys, decisions: [], formerDevices: [] });
    else if (recorded.length > 0 || (isUsed && found.condition.state === 'pending'))
      unresolved.push({ keys, why: `volume "${name}": ${found.condition.message}` });
  }
  const plan = planDevices(resolved);
  const { writes, conditions } = await applyPlan(deps.fs, cgroups, () => plan);
  new Set(writes.map(({ key, device }) => `${key} on ${device}`)).forEach(onLifted);

  const problems = new Set([...conditions.values()].map(({ message }) => message));
  const top = cgroups[0]?.hierarchy.mountPoint ?? '';
  for (const [dir, byDevice] of await readActualLimits(deps.fs, cgroups)) {
    for (const [device, limits] of byDevice) {
      for (const key of IO_KEYS.filter((each) => each in limits && !plan.get(device)?.has(each))) {
        const isInherited = deps.classes !== undefined && deps.isInherited(dir.slice(top.length), key);
        // A volume whose device is not known matters only while the pod has a limit that could be its.
        for (const { keys, why } of unresolved) if (isInherited || keys.includes(key)) problems.add(why);
        if (isInherited && resolved.some(({ devices }) => devices.includes(device))) {
          problems.add(
            `its ${key} on ${device} may be from a sidecar whose state was lost, or another program's; ` +
              `clear it in ${dir}, or replace the pod`,
          );
        }
      }
    }
  }
  if (problems.size > 0) throw new Error([...problems].join('; '));
}

async function volumesOf(
  pod: StoragePod,
  { client, classes, attributesClassOf }: PodLiftDependencies,
): Promise<PodVolume[]> {
  const claims = new Map<string, ClaimLookup>();
  for (const name of new Set(claimNames(pod).filter(isObjectName))) {
    const missing = (error: unknown): ClaimLookup => ({
      missing: `cannot read PVC ${name}: ${messageOf(error)}`,
    });
    claims.set(name, await readClaim(client, pod.metadata.namespace, name).catch(missing));
  }
  return describeVolumes(pod, {
    claim: (_, name) => claims.get(name) ?? { missing: `PVC ${name} was not read` },
    storageClass: (name) => classes?.find(({ metadata }) => metadata.name === name),
    attributesClass: attributesClassOf,
    drivers: [],
  });
}

async function readClaim(client: KubeClient, namespace: string, name: string): Promise<ClaimLookup> {
  const { path, ...query } = claimListing(namespace, name);
  const claims: Claim[] = [];
  await client.list(path, { query }, (item) => claims.push(claimSchema.parse(item)));
  const [claim] = claims;
  if (!claim?.volumeName) return { missing: `PVC ${name} is gone, or not bound` };
  return { claim, volume: await readVolume(client, claim.volumeName) };
}

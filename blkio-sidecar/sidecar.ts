import type { Cgroups } from '../shared/cgroup/index.js';
import type { CriClient } from '../shared/cri/index.js';
import type { Hooks } from '../shared/hooks/index.js';
import {
  type EventRecorder,
  type KubeClient,
  kubeletUid,
  type Pod,
  podHasEnded,
  Watch,
  watchNodePods,
  WorkQueue,
} from '../shared/kube/index.js';
import { messageOf, pause, type Service } from '../shared/service/index.js';
import { PodCgroups } from './targets/pod-cgroups.js';
import { readHeld } from './controls/throttles.js';
import type { DeviceSources } from './targets/volume-devices.js';
import type { Ledger } from './checkpoint.js';
import { type PolicyOptions, readClass } from './policy/pod-policy.js';
import { Reconciler } from './pod-reconciler.js';
import { type BlkioStatus, type PodStatus, V1_CAVEATS } from './report/blkio-status.js';
import { BlkioMetrics } from './report/metrics.js';
import { type Pass, reportPod } from './report/pod-report.js';
import { type Launch, startGate } from './start-gate.js';
import { Claims } from './targets/claims.js';
import { claimNameOf, claimNames, describeVolumes, type PodVolume } from './targets/pod-volumes.js';
import { type StorageClass, storageClassSchema } from './targets/storage-objects.js';

export interface SidecarParts {
  service: Service;
  nodeName: string;
  client: KubeClient;
  cri: CriClient;
  hooks: Hooks;
  cgroups: Cgroups;
  devices: DeviceSources;
  ledger: Ledger;
  events: EventRecorder;
  policy: PolicyOptions;
  resyncMs: number;
  pendingGraceMs: number;
}

/** A full pass goes in this many batches, so that a fresh edit never queues behind all of it. */
const RESYNC_BATCHES = 10;
/** How long the status waits for passes that are under way. A write can block on its disk. */
const STATUS_WAIT_MS = 1000;

/** Turns news from the API server and the kernel into passes over single pods. */
export class Sidecar {
  readonly #parts: SidecarParts;
  readonly #queue: WorkQueue<string>;
  readonly #pods: Watch<Pod>;
  readonly #classes: Watch<StorageClass>;
  readonly #claims: Claims;
  readonly #podCgroups: PodCgroups;
  readonly #reconciler: Reconciler;
  /** By pod UID, those who wait for its next pass. */
  readonly #waiters = new Map<string, ((pass: Promise<unknown>) => void)[]>();
  readonly #underWay = new Set<string>();
  #classesByName = new Map<string, StorageClass>();
  #misnamed = false;

  constructor(parts: SidecarParts) {
    const { service, nodeName, client, cri, hooks, cgroups, ledger } = parts;
    const { log, readiness } = service;
    const enqueue = (uid: string): void => this.#queue.add(uid);
    this.#parts = parts;
    this.#queue = new WorkQueue({
      work: (uid) => {
        const pass = this.#pass(uid).finally(() => this.#underWay.delete(uid));
        this.#underWay.add(uid);
        for (const waiter of this.#waiters.get(uid) ?? []) waiter(pass);
        this.#waiters.delete(uid);
        return pass;
      },
      onError: (uid, err) => log.error({ uid, err }, 'a pass failed'),
      concurrency: 16,
    });
    this.#pods = watchNodePods(nodeName, {
      client,
      log,
      onChange: enqueue,
      // Pods that went while we were down are only in the ledger.
      onSync: () => ledger.podUids().forEach(enqueue),
    });
    this.#classes = new Watch({
      client,
      log,
      path: '/apis/storage.k8s.io/v1/storageclasses',
      schema: storageClassSchema,
      onChange: () => this.#classesChanged(),
      onSync: () => this.#classesChanged(),
    });
    this.#claims = new Claims(client, log, enqueue);
    this.#podCgroups = new PodCgroups(cgroups, cri, log, enqueue);
    const metrics = new BlkioMetrics(service.registry, cgroups.fs, log, () => this.#reconciler.passes());
    this.#reconciler = new Reconciler({
      ...parts,
      podCgroups: this.#podCgroups,
      fs: cgroups.fs,
      log,
      onRepair: () => metrics.repairs.inc(),
      requestPass: enqueue,
      otherUsersOf: (pod, claimName) => this.#otherUsersOf(pod, claimName),
      usesNri: () => hooks.status().transport === 'nri',
    });
    hooks.register(
      startGate({
        drivers: parts.policy.drivers,
        kubelet: parts.devices.kubelet,
        volumesOf: (podUid) => this.#volumesByKubeletUid(podUid),
        pass: (podUid, launch) => this.#passNow(podUid, launch),
      }),
    );
    readiness.follow('hooks', () => hooks.problem);
    readiness.follow('pods', () => this.#pods.problem);
    readiness.follow('storage classes', () => this.#classes.problem);
    readiness.follow('claims', () => this.#claims.problem);
    readiness.follow('state', () => ledger.problem);
    readiness.follow('node', () =>
      this.#misnamed
        ? `pods run here, but the API server has none on node "${nodeName}"; check --node-name`
        : undefined,
    );
    readiness.set('kubelet', 'not checked yet');
  }

  /** Runs until the service stops, and leaves every limit in place. */
  async run(): Promise<void> {
    const { hooks, service } = this.#parts;
    const { signal } = service;
    await Promise.all([
      this.#pods.run(signal),
      this.#classes.run(signal),
      hooks.run(signal),
      this.#resync(signal),
    ]);
    await this.#queue.stop();
    await this.#reconciler.stop();
    await this.#claims.stop();
    this.#podCgroups.close();
    await this.#parts.ledger.save();
  }

  /** `actual` is read from the kernel now, not remembered. */
  async status(): Promise<BlkioStatus> {
    const { cgroups, policy, hooks } = this.#parts;
    const waited = new AbortController();
    await Promise.race([this.#queue.idle(), pause(STATUS_WAIT_MS, waited.signal)]);
    waited.abort();
    const pods = await Promise.all(this.#reconciler.passes().map((pass) => this.#statusOf(pass)));
    pods.sort((a, b) => `${a.namespace}/${a.name}`.localeCompare(`${b.namespace}/${b.name}`));
    const cgroupVersion =
      cgroups.hierarchies.find(({ controllers }) => controllers.includes('io'))?.version ?? null;
    return {
      cgroupVersion,
      drivers: [...policy.drivers],
      caveats: cgroupVersion === 1 ? V1_CAVEATS : [],
      hooks: hooks.status(),
      pods,
    };
  }

  async #statusOf(pass: Pass): Promise<PodStatus> {
    const { uid } = pass.pod.metadata;
    const held = await readHeld(this.#parts.cgroups.fs, pass.targets.cgroups);
    // What a later pass has written would look like drift.
    const isChanging = this.#underWay.has(uid) || this.#reconciler.isWriting(uid);
    if (isChanging || this.#reconciler.passOf(uid) !== pass) return reportPod(pass);
    const pod = reportPod({ ...pass, held });
    if (pod.volumes.some(({ reason }) => reason === 'Drifted')) this.#queue.add(uid);
    return pod;
  }

  async #pass(uid: string): Promise<'retry' | 'done'> {
    const pod = this.#pods.get(uid);
    if (!pod || podHasEnded(pod)) {
      this.#claims.follow(uid, '', []);
      this.#reconciler.forget(uid);
      return 'done';
    }
    this.#claims.follow(uid, pod.metadata.namespace, claimNames(pod));
    const volumes = this.#volumesOf(pod);
    // Acting on half of a pod's claims could loosen, for a moment, a device that two of them share.
    if (volumes.some((volume) => volume.kind === 'unknown' && volume.loading)) return 'retry';
    return this.#reconciler.reconcile(pod, volumes);
  }

  #volumesOf(pod: Pod): PodVolume[] {
    return describeVolumes(pod, {
      claim: (namespace, name) => this.#claims.lookUp(namespace, name),
      storageClass: (name) => this.#classesByName.get(name),
      classesMissing: this.#classes.synced ? undefined : this.#classes.problem,
    });
  }

  #otherUsersOf({ metadata }: Pod, claimName: string): string[] {
    const isUser = (pod: Pod): boolean =>
      pod.spec.volumes.some(
        (spec) =>
          claimNameOf(pod, spec) === claimName &&
          this.#parts.ledger.pod(pod.metadata.uid).owned.some(({ volume }) => volume === spec.name),
      );
    return this.#pods
      .values()
      .filter((pod) => pod.metadata.namespace === metadata.namespace && !podHasEnded(pod) && isUser(pod))
      .map((pod) => pod.metadata.uid)
      .filter((uid) => uid !== metadata.uid);
  }

  #byKubeletUid(podUid: string): Pod | undefined {
    return this.#pods.get(podUid) ?? this.#pods.values().find((pod) => kubeletUid(pod) === podUid);
  }

  #volumesByKubeletUid(podUid: string): PodVolume[] | { missing: string } {
    const pod = this.#byKubeletUid(podUid);
    if (pod) return this.#volumesOf(pod);
    const { problem } = this.#pods;
    return {
      missing: problem
        ? `cannot read this node's pods: ${problem}`
        : `the API server has not shown it on node "${this.#parts.nodeName}"`,
    };
  }

  async #passNow(podUid: string, launch: Launch): Promise<PodStatus | undefined> {
    const uid = this.#byKubeletUid(podUid)?.metadata.uid ?? podUid;
    this.#reconciler.noteLaunch(uid, launch);
    await new Promise((resolve) => {
      this.#waiters.set(uid, [...(this.#waiters.get(uid) ?? []), resolve]);
      this.#queue.add(uid);
    });
    const pass = this.#reconciler.passOf(uid);
    return pass && reportPod(pass);
  }

  /** Classes are remembered even while unused, so that a ceiling that is later mistyped still binds new pods. */
  #classesChanged(): void {
    const { ledger } = this.#parts;
    const classes = this.#classes.values();
    this.#classesByName = new Map(classes.map((each) => [each.metadata.name, each]));
    const memories = classes
      .map(
        (each) => [each.metadata.uid, readClass(each, ledger.lastGood(each.metadata.uid)).lastGood] as const,
      )
      .filter(([, values]) => Object.keys(values).length > 0);
    ledger.setClasses(new Map(memories));
    void ledger.save();
    for (const pod of this.#pods.values()) if (claimNames(pod).length > 0) this.#queue.add(pod.metadata.uid);
  }

  /** Under a wrong node name the watch works, and is simply empty. */
  async #runsUnlistedPods(): Promise<boolean> {
    const { devices, cgroups } = this.#parts;
    const isEmpty = (): boolean => this.#pods.synced && this.#pods.values().length === 0;
    if (!isEmpty()) return false;
    for (const uid of await devices.kubelet.podUids().catch(() => [])) {
      // A folder may outlast its pod.
      const runs = await cgroups
        .ofPod(uid)
        .then((cgroup) => cgroups.hasProcesses(cgroup))
        .catch(() => false);
      if (runs) return isEmpty();
    }
    return false;
  }

  /** Repairs drift, and retries what no event would. */
  async #resync(signal: AbortSignal): Promise<void> {
    const { service, devices, ledger, resyncMs } = this.#parts;
    while (!signal.aborted) {
      service.readiness.set('kubelet', await devices.kubelet.podsFolder().then(() => undefined, messageOf));
      for (let batch = 0; batch < RESYNC_BATCHES; batch++) {
        await pause(resyncMs / RESYNC_BATCHES, signal);
        this.#misnamed = await this.#runsUnlistedPods();
        for (const { pod } of this.#reconciler.passes())
          if (resyncBatchOf(pod.metadata.uid) === batch) this.#queue.add(pod.metadata.uid);
      }
      await ledger.save();
    }
  }
}

/** A pod stays in one batch while others come and go, so it is reconciled once in every period. */
function resyncBatchOf(uid: string): number {
  return Buffer.from(uid).reduce((sum, byte) => sum + byte, 0) % RESYNC_BATCHES;
}

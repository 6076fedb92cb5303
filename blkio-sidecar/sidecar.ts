import type { Cgroups } from '../shared/cgroup/index.js';
import type { CriClient } from '../shared/cri/index.js';
import type { Hooks } from '../shared/hooks/index.js';
import { type EventRecorder, type KubeClient, podHasEnded, Watch } from '../shared/kube/index.js';
import { messageOf, pause, type Service } from '../shared/service/index.js';
import type { BlkioCheckpoint } from './checkpoint.js';
import { ReservationControl } from './controls/reservation-control.js';
import { readActualLimits } from './controls/throttles.js';
import { forgetGoneThrottles } from './inheritance.js';
import type { Reservations } from './model/reservation.js';
import { NodeNameCheck } from './node-name-check.js';
import { PassQueue } from './pass-queue.js';
import { PodReconciler } from './pod-reconciler.js';
import type { PolicyOptions } from './policy/pod-policy.js';
import { idOf, readLookup } from './policy/shared-objects.js';
import { type BlkioStatus, type PodStatus, V1_CAVEATS } from './report/blkio-status.js';
import { BlkioMetrics } from './report/metrics.js';
import type { Pass } from './report/pass.js';
import { reportPod } from './report/pod-report.js';
import { registerPolicyMetric } from './report/policy-metric.js';
import { registerReservationMetrics } from './report/reservation-metrics.js';
import { type Launch, startGate } from './start-gate.js';
import { StorageClasses } from './storage-classes.js';
import { Claims } from './targets/claims.js';
import { PodCgroups } from './targets/pod-cgroups.js';
import { claimNames, describeVolumes, type PodVolume } from './targets/pod-volumes.js';
import { ATTRIBUTES_CLASSES, NAMESPACES, PolicyWatch } from './targets/policy-watch.js';
import type { PolicyObject } from './targets/storage-objects.js';
import { type StoragePod, storagePodSchema } from './targets/storage-pod.js';
import type { DeviceSources } from './targets/volume-devices.js';
import type { NodePod } from './usage/device-volumes.js';

interface SidecarDependencies {
  service: Service;
  nodeName: string;
  client: KubeClient;
  cri: CriClient;
  hooks: Hooks;
  cgroups: Cgroups;
  devices: DeviceSources;
  checkpoint: BlkioCheckpoint;
  events: EventRecorder;
  reservations?: Reservations;
  policy: PolicyOptions;
  isManagedElsewhere: (driver: string) => Promise<boolean>;
  resyncMs: number;
  pendingGraceMs: number;
}

const PODS_PATH = '/api/v1/pods';
/** A resync goes in this many batches, so that a fresh edit never queues behind all of it. */
const RESYNC_BATCHES = 10;
/** How long the status waits for passes that are under way. A write can block on its disk. */
const STATUS_WAIT_MS = 1000;

/** Watches pods, claims, classes and cgroups, and queues a pass of the reconciler for each pod that a change concerns. */
export class Sidecar {
  readonly #deps: SidecarDependencies;
  readonly #queue: PassQueue;
  readonly #pods: Watch<StoragePod>;
  readonly #classes: StorageClasses;
  readonly #namespaces: PolicyWatch;
  /** It starts once a claim on this node names one. */
  readonly #attributesClasses: PolicyWatch;
  readonly #claims: Claims;
  readonly #podCgroups: PodCgroups;
  readonly #reconciler: PodReconciler;
  readonly #nodeName: NodeNameCheck;
  /** The watch on pods has failed since its last list. */
  #hasLostPods = false;

  constructor(deps: SidecarDependencies) {
    const { service, nodeName, client, cri, hooks, cgroups, checkpoint, events } = deps;
    const { log, readiness } = service;
    const enqueue = (uid: string): void => this.#queue.add(uid);
    // kubelet, too, gives its node's name as the UID.
    const node = { kind: 'Node', namespace: '', name: nodeName, uid: nodeName } as const;
    this.#deps = deps;
    this.#queue = new PassQueue({
      pass: (uid) =>
        this.#pass(uid).catch((error: unknown) => {
          if (error !== deps.service.signal.reason) throw error;
          return 'done';
        }),
      sizeOf: (uid) => {
        const pod = this.#pods.get(uid);
        return pod && pod.volumes.length + (this.#reconciler.passOf(uid)?.targets.cgroups.length ?? 0);
      },
      log,
    });
    this.#pods = new Watch({
      ...{
        client,
        log,
        path: PODS_PATH,
        fieldSelector: `spec.nodeName=${nodeName}`,
        schema: storagePodSchema,
      },
      onChange: enqueue,
      onSync: () => this.#podsListed(),
      onStale: () => this.#passOverLimited(),
      onProblem: (error) => {
        this.#hasLostPods = true;
        log.warn({ path: PODS_PATH, reason: messageOf(error) }, 'watch failed');
      },
    });
    this.#classes = new StorageClasses({
      ...{ client, log, checkpoint },
      onChange: () => this.#passOverClaimUsers(),
      onStale: () => {
        if (this.#classes.watch.stale === undefined && this.#pods.problem !== undefined) this.#pods.refresh();
        this.#passOverLimited();
      },
    });
    this.#namespaces = new PolicyWatch({
      ...{ client, log, ...NAMESPACES },
      onChange: (name, namespace) => this.#namespaceChanged(name, namespace),
      onState: () => this.#passOverLimited(),
      onForbidden: (why) =>
        events.record(node, {
          type: 'Warning',
          reason: 'IoPolicyUnreadable',
          message: namespacesUnread(why),
        }),
    });
    this.#attributesClasses = new PolicyWatch({
      ...{ client, log, ...ATTRIBUTES_CLASSES },
      onChange: () => this.#passOverClaimUsers(),
      onState: () => this.#passOverClaimUsers(),
    });
    this.#nodeName = new NodeNameCheck({
      ...{ nodeName, cgroups, kubelet: deps.devices.kubelet },
      isListEmpty: () => this.#pods.synced && this.#pods.values().length === 0,
    });
    this.#claims = new Claims(client, log, enqueue);
    this.#podCgroups = new PodCgroups(cgroups, cri, log, enqueue);
    const metrics = new BlkioMetrics(service.registry, cgroups.fs, {
      passes: () => this.#reconciler.passes(),
      failedSaves: () => checkpoint.failedSaves,
    });
    checkpoint
      .on('pod', enqueue)
      .on('failing', (message) =>
        events.record(node, { type: 'Warning', reason: 'IoStateNotSaved', message }),
      );
    registerPolicyMetric(service.registry, () => this.#namespaces.problem === undefined);
    registerReservationMetrics(service.registry, () => this.#reconciler.passes());
    const reserving =
      deps.reservations &&
      new ReservationControl({
        reservations: deps.reservations,
        requestPass: enqueue,
        usersOf: (uid, claimName) => this.#usersOf(uid, claimName).map(({ metadata }) => metadata.uid),
      });
    this.#reconciler = new PodReconciler({
      ...deps,
      reserving,
      podCgroups: this.#podCgroups,
      fs: cgroups.fs,
      log,
      signal: deps.service.signal,
      onRepair: () => metrics.repairs.inc(),
      requestPass: enqueue,
      otherUsersOf: (pod, claimName) => this.#otherUsersOf(pod, claimName),
      usesNri: () => hooks.status().transport === 'nri',
      isServerAway: () => this.#pods.problem !== undefined && this.#classes.watch.problem !== undefined,
    });
    hooks.register(
      startGate({
        ...deps,
        kubelet: deps.devices.kubelet,
        podOf: (podUid) => this.#byKubeletUid(podUid),
        volumesOf: (podUid) => this.#volumesByKubeletUid(podUid),
        namespaceOf: (name) => this.#namespaces.lookup(name),
        pass: (podUid, launch) => this.#passNow(podUid, launch),
      }),
    );
    readiness.follow('hooks', () => hooks.problem);
    readiness.follow('pods', () => this.#pods.problem);
    readiness.follow('storage classes', () => this.#classes.watch.problem);
    readiness.follow('claims', () => this.#claims.problem);
    readiness.follow('state', () => checkpoint.problem);
    readiness.follow('node', () => this.#nodeName.problem);
    readiness.set('kubelet', 'not checked yet');
  }

  /** Runs until the service stops, and leaves every limit in place. */
  async run(): Promise<void> {
    const { hooks, service, checkpoint } = this.#deps;
    const { signal } = service;
    // Otherwise a pod's first pass could come before its ceiling.
    await this.#namespaces.start(signal);
    await Promise.all([
      this.#pods.run(signal),
      this.#classes.watch.run(signal),
      hooks.run(signal),
      this.#resync(signal),
    ]);
    await Promise.all([this.#namespaces.stopped(), this.#attributesClasses.stopped()]);
    await this.#queue.stop();
    await this.#reconciler.stop();
    await this.#claims.stop();
    this.#podCgroups.close();
    await checkpoint.stop();
  }

  /** This node's live pods, from memory. */
  pods(): NodePod[] {
    return this.#pods
      .values()
      .filter((pod) => !podHasEnded(pod))
      .map((pod) => ({
        pod,
        volumes: this.#volumesOf(pod),
        pass: this.#reconciler.passOf(pod.metadata.uid),
      }));
  }

  /** `actual` is read from the kernel now, not remembered. */
  async status(): Promise<BlkioStatus> {
    const { cgroups, policy, hooks } = this.#deps;
    const waited = new AbortController();
    await Promise.race([this.#queue.idle(), pause(STATUS_WAIT_MS, waited.signal)]);
    waited.abort();
    const pods = await Promise.all(this.#reconciler.passes().map((pass) => this.#statusOf(pass)));
    pods.sort((a, b) => `${a.namespace}/${a.name}`.localeCompare(`${b.namespace}/${b.name}`));
    const cgroupVersion =
      cgroups.hierarchies.find(({ controllers }) => controllers.includes('io'))?.version ?? null;
    const { problem } = this.#namespaces;
    return {
      cgroupVersion,
      drivers: [...policy.drivers],
      caveats: [
        ...(cgroupVersion === 1 ? V1_CAVEATS : []),
        ...(problem === undefined ? [] : [namespacesUnread(problem)]),
      ],
      hooks: hooks.status(),
      pods,
    };
  }

  async #statusOf(pass: Pass): Promise<PodStatus> {
    const { uid } = pass.pod.metadata;
    const actual = await readActualLimits(this.#deps.cgroups.fs, pass.targets.cgroups);
    // What a later pass has written would be taken for drift.
    const isChanging = this.#queue.isUnderWay(uid) || this.#reconciler.isWriting(uid);
    if (isChanging || this.#reconciler.passOf(uid) !== pass) return reportPod(pass);
    const pod = reportPod({ ...pass, actual });
    if (pod.volumes.some(({ reason }) => reason === 'Drifted')) this.#queue.add(uid);
    return pod;
  }

  async #pass(uid: string): Promise<'retry' | 'done'> {
    const pod = this.#pods.get(uid);
    if (!pod || podHasEnded(pod)) {
      this.#claims.setClaimsOf(uid, '', []);
      this.#reconciler.forget(uid);
      return 'done';
    }
    this.#claims.setClaimsOf(uid, pod.metadata.namespace, claimNames(pod));
    const volumes = this.#volumesOf(pod);
    // Acting on half of a pod's claims could loosen, for a moment, a device that two of them share.
    if (volumes.some((volume) => volume.kind === 'unknown' && volume.loading)) return 'retry';
    return this.#reconciler.reconcile(pod, {
      volumes,
      namespace: this.#namespaces.lookup(pod.metadata.namespace),
    });
  }

  #volumesOf(pod: StoragePod): PodVolume[] {
    return describeVolumes(pod, {
      claim: (namespace, name) => this.#claims.get(namespace, name),
      storageClass: (name) => this.#classes.get(name),
      attributesClass: (name) => {
        void this.#attributesClasses.start(this.#deps.service.signal);
        return this.#attributesClasses.lookup(name);
      },
      isAnyClassLimited: () => this.#classes.isAnyLimited(),
      classesMissing: this.#classes.watch.synced ? undefined : this.#classes.watch.problem,
      stale: { pods: this.#pods.stale, classes: this.#classes.watch.stale },
      drivers: this.#deps.policy.drivers,
    });
  }

  #otherUsersOf({ metadata }: StoragePod, claimName: string): string[] {
    const isUser = (pod: StoragePod): boolean =>
      pod.volumes.some(
        (spec) =>
          spec.claimName === claimName &&
          this.#deps.checkpoint.pod(pod.metadata.uid).owned.some(({ volume }) => volume === spec.name),
      );
    return this.#usersOf(metadata.uid, claimName)
      .filter((pod) => pod.metadata.uid !== metadata.uid && isUser(pod))
      .map((pod) => pod.metadata.uid);
  }

  /** The live pods that use one of a pod's claims, itself included, oldest first. */
  #usersOf(podUid: string, claimName: string): StoragePod[] {
    const namespace = this.#pods.get(podUid)?.metadata.namespace;
    const age = ({ createdAt, metadata }: StoragePod): string => `${createdAt} ${metadata.name}`;
    return this.#pods
      .values()
      .filter((pod) => pod.metadata.namespace === namespace && claimNames(pod).includes(claimName))
      .sort((a, b) => (age(a) < age(b) ? -1 : 1));
  }

  #byKubeletUid(podUid: string): StoragePod | undefined {
    return this.#pods.get(podUid) ?? this.#pods.values().find((pod) => pod.kubeletUid === podUid);
  }

  #volumesByKubeletUid(podUid: string): PodVolume[] | { missing: string } {
    const pod = this.#byKubeletUid(podUid);
    this.#hurry(pod);
    if (pod) return this.#volumesOf(pod);
    const { problem } = this.#pods;
    return {
      missing: problem
        ? `cannot read this node's pods: ${problem}`
        : `the API server has not shown it on node "${this.#deps.nodeName}"`,
    };
  }

  /**
   * A container is starting, and no back-off may hold up what it needs. If its pod is new, kubelet has reached the
   * API server.
   */
  #hurry(pod: StoragePod | undefined): void {
    if (!pod && this.#pods.problem !== undefined) this.#pods.refresh();
    if (!pod || podHasEnded(pod)) return;
    const { uid, namespace } = pod.metadata;
    if (claimNames(pod).length > 0 && !this.#classes.watch.synced) this.#classes.watch.refresh();
    this.#claims.setClaimsOf(uid, namespace, claimNames(pod));
    this.#claims.hurry(uid);
  }

  #podsListed(): void {
    // Pods that were deleted while the sidecar was down are only in the checkpoint.
    const { checkpoint, reservations } = this.#deps;
    for (const uid of [...checkpoint.podUids(), ...(reservations?.podUids() ?? [])]) this.#queue.add(uid);
    if (this.#pods.size === 0) this.#nodeName.suspect();
    if (!this.#hasLostPods) return;
    this.#hasLostPods = false;
    this.#classes.watch.refresh();
    this.#namespaces.refresh();
    this.#attributesClasses.refresh();
    this.#claims.refresh();
  }

  #passOverLimited(): void {
    for (const { pod } of this.#reconciler.passes()) this.#queue.add(pod.metadata.uid);
  }

  async #passNow(podUid: string, launch: Launch): Promise<PodStatus | undefined> {
    const uid = this.#byKubeletUid(podUid)?.metadata.uid ?? podUid;
    this.#reconciler.noteLaunch(uid, launch);
    await this.#queue.runNow(uid);
    const pass = this.#reconciler.passOf(uid);
    return pass && reportPod(pass);
  }

  /** As classes are, a namespace is remembered even while it has no pod here. */
  #namespaceChanged(name: string, object: PolicyObject | undefined): void {
    const { checkpoint } = this.#deps;
    const id = idOf('Namespace', name);
    checkpoint.setNamespace(
      id,
      readLookup('Namespace', { name, object }, checkpoint.lastGood(id, '')).lastGood,
    );
    for (const { metadata } of this.#pods.values())
      if (metadata.namespace === name) this.#queue.add(metadata.uid);
  }

  #passOverClaimUsers(): void {
    for (const pod of this.#pods.values())
      if (pod.hasTooManyVolumes || claimNames(pod).length > 0) this.#queue.add(pod.metadata.uid);
  }

  /** Repairs drift, and retries what no event would. */
  async #resync(signal: AbortSignal): Promise<void> {
    const { service, devices, checkpoint, cgroups, resyncMs } = this.#deps;
    while (!signal.aborted) {
      service.readiness.set('kubelet', await devices.kubelet.podsFolder().then(() => undefined, messageOf));
      for (let batch = 0; batch < RESYNC_BATCHES; batch++) {
        await pause(resyncMs / RESYNC_BATCHES, signal);
        await this.#nodeName.check();
        for (const { pod } of this.#reconciler.passes())
          if (resyncBatchOf(pod.metadata.uid) === batch) this.#queue.add(pod.metadata.uid);
        // This also notices a deleted file, and with it the lock that keeps `ration lift` off a running sidecar.
        await checkpoint.save();
      }
      await forgetGoneThrottles(checkpoint, cgroups);
    }
  }
}

function namespacesUnread(why: string): string {
  return `the IO defaults and ceilings of Namespaces go unread, and the last known ones stay: ${why}`;
}

/** A pod stays in one batch while others come and go, so it is reconciled once in every period. */
function resyncBatchOf(uid: string): number {
  return Buffer.from(uid).reduce((sum, byte) => sum + byte, 0) % RESYNC_BATCHES;
}

import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { objectPath } from '../lab/api.ts';
import { eventually } from '../eventually.ts';
import { runningContainers } from './observe.ts';
import { PodFeed } from './pod-feed.ts';
import { Settings } from './settings.ts';
import { ioEdit, podEdit, podOptions, wishOf } from './workload.ts';

const RETRY_MS = 300;
/** How kubelet quotes the GPU agent's refusals for want of room. */
const NO_ROOM = /NoRoom|TooFewCpus/;
const hasEnded = ({ status }) => ['Failed', 'Succeeded'].includes(status.phase);
const noted = ({ settings }, edits) => Object.assign({}, ...edits.map((edit) => settings.note(edit)));
const mainOf = ({ status }) => status.containerStatuses?.[0];

/** The users of the cluster: they make, edit and delete pods, and keep on while the API server is away. */
export class Tenants {
  /** How often each thing has happened. `ran` counts the lifetimes. */
  tally = {
    ran: 0,
    waitedForRoom: 0,
    refusedByKubelet: 0,
    cutShort: 0,
    failedByKubelet: 0,
    edits: 0,
    exits: 0,
  };
  /** By container ID, each start that has failed. */
  startErrors = new Map();
  #lab;
  #namespace;
  #volumes;
  #folder;
  #signal;
  #patience;
  #pods = new Map();
  #prefix;
  #feed;
  #made = 0;

  constructor({ lab, namespace, volumes, folder, signal, patience, prefix = 'soak' }) {
    [this.#lab, this.#namespace, this.#volumes, this.#folder] = [lab, namespace, volumes, folder];
    [this.#signal, this.#patience] = [signal, { ...patience, intervalMs: RETRY_MS }];
    this.#prefix = prefix;
    this.#feed = new PodFeed(lab, namespace, signal).on('pod', (pod) => this.#noteStartErrors(pod));
  }

  /** The pods that have not ended, by UID. */
  async live() {
    const { items } = await this.persist(() =>
      this.#lab.api('GET', `/api/v1/namespaces/${this.#namespace}/pods`),
    );
    const listed = items.filter((each) => !hasEnded(each) && this.#pods.has(each.metadata.name));
    return new Map(listed.map(({ metadata }) => [metadata.uid, this.#pods.get(metadata.name)]));
  }

  settled() {
    for (const { settings } of this.#pods.values()) settings.settled();
  }

  /** Makes a pod, and gives it once it runs, or is known not to. */
  async launch(random, { stays, use, wish = wishOf(random, this.#volumes, { stays, use }), edits } = {}) {
    const pod = { name: `${this.#prefix}-${++this.#made}`, wish, settings: new Settings() };
    edits ??= Array.from({ length: random.between(1, 3) }, () => podEdit(random, wish));
    const options = podOptions(pod, noted(pod, edits), this.#folder);
    // Without the scheduler, kubelet also gets pods that do not fit, and pods for an agent that is down.
    pod.manifest = this.#lab.pod({
      ...options,
      name: pod.name,
      namespace: this.#namespace,
      nodeName: this.#lab.nodeName,
    });
    wish.alter?.(pod.manifest);
    this.#pods.set(pod.name, pod);
    await this.persist(() => this.#lab.create(pod.manifest), 409);

    pod.uid = await this.#until(pod, 'show', (now) => now?.metadata.uid);
    if (stays === false && random.chance(0.08)) await sleep(random.between(0, 2000));
    else pod.outcome = await this.#until(pod, 'start', (now) => now && this.#outcomeOf(now));
    this.tally[pod.outcome ?? 'cutShort']++;
    if (pod.outcome === 'refusedByKubelet') await sleep(1000);
    return pod;
  }

  /** Edits the pod, one of its claims or their class, or has its container exit. */
  async disturb(random, pod) {
    const sources = pod.wish.volumes.flatMap((volume) => volume.sources);
    if (random.chance(0.08)) return this.#exit(pod);
    const source = sources.length > 0 && random.chance(0.2) ? random.pick(sources) : pod;
    const edit = source === pod ? podEdit(random, pod.wish) : ioEdit(random);
    // Pods share their claims, and edits must reach the API server in the order in which they are noted.
    const write = () => {
      const annotations = source.settings.note(edit);
      return this.persist(() => this.#lab.annotate(source.manifest, annotations));
    };
    await (source.edited = (source.edited ?? Promise.resolve()).then(write));
    this.tally.edits++;
  }

  /** Edits a pod that nothing else does, and gives it as stored, or undefined if it is gone. */
  edit(pod, edits) {
    const annotations = noted(pod, edits);
    return this.persist(() => this.#lab.annotate(pod.manifest, annotations), 404);
  }

  async hasEnded(pod) {
    return hasEnded(await this.#until(pod, 'show', (now) => now));
  }

  async remove(pod, { force = false } = {}) {
    const options = { gracePeriodSeconds: force ? 0 : 1 };
    const last = await this.persist(() => this.#lab.api('DELETE', objectPath(pod.manifest), options), 404);
    if (pod.outcome === 'ran' && !pod.exited && last?.status?.phase && hasEnded(last))
      this.tally.failedByKubelet++;
    // The watch may not have shown the pod yet.
    const isGone = async () => !(await this.persist(() => this.#lab.get(pod.manifest), 404));
    await this.#until(pod, 'go', (now) => !now && isGone());
    this.#pods.delete(pod.name);
  }

  /** Has the containers of these pods exit. */
  exitAll(uids) {
    for (const pod of this.#pods.values()) if (uids.includes(pod.uid)) this.#exit(pod);
  }

  removeAll() {
    return Promise.all([...this.#pods.values()].map((pod) => this.remove(pod)));
  }

  #noteStartErrors({ metadata, status }) {
    const containers = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
    for (const { terminated } of containers.flatMap(({ state, lastState }) => [state, lastState])) {
      if (terminated?.reason !== 'StartError' || this.startErrors.has(terminated.containerID)) continue;
      const { containerID, message, finishedAt } = terminated;
      const isDeleted = Boolean(metadata.deletionTimestamp);
      this.startErrors.set(containerID, {
        name: metadata.name,
        message,
        at: Date.parse(finishedAt),
        isDeleted,
      });
    }
  }

  #outcomeOf(now) {
    if (mainOf(now)?.state.running) return 'ran';
    if (hasEnded(now)) return 'refusedByKubelet';
    return NO_ROOM.test(JSON.stringify(now.status)) ? 'waitedForRoom' : undefined;
  }

  #exit(pod) {
    const container = runningContainers().find(({ uid }) => uid === pod.uid);
    // kubelet starts a container again at once only the first time.
    if (!container || pod.exited) return;
    pod.exited = true;
    this.tally.exits++;
    try {
      process.kill(container.pid, 'SIGTERM');
    } catch (error) {
      if (error.code !== 'ESRCH') throw error;
    }
  }

  /** Waits until `check` gives something for the pod as the watch shows it. */
  async #until({ name }, goal, check) {
    const deadline = performance.now() + this.#patience.timeoutMs;
    for (;;) {
      this.#signal.throwIfAborted();
      const now = this.#feed.get(name);
      const result = await check(now);
      if (result) return result;
      if (performance.now() > deadline)
        throw new Error(`${name} did not ${goal}: ${JSON.stringify(now?.status)}`);
      // `once` rejects at the timeout.
      await once(this.#feed, 'change', { signal: AbortSignal.timeout(1000) }).catch(() => {});
    }
  }

  /** Repeats a request until it is answered. The status `done` means that an earlier try got through. */
  async persist(request, done) {
    const attempt = async () => {
      if (this.#signal.aborted) return undefined;
      return request().catch((error) => {
        if (done === undefined || error.status !== done) throw error;
      });
    };
    const answer = await eventually(attempt, this.#patience);
    this.#signal.throwIfAborted();
    return answer;
  }
}

import { mkdirSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { askAgents } from '../../shared/service/index.ts';
import { buildProbe } from '../device-plugin/native/probe.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver, RESERVED_BYTES } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { Bystander } from './bystander.ts';
import { expectNone, findings, SETTLED, WITNESSED } from './checks.ts';
import {
  AGENTS,
  DAEMONS,
  freezes,
  fullFolders,
  inflict,
  planFaults,
  STATE_FOLDER,
  withLoneFaults,
} from './faults.ts';
import { growth, growthOver, handlesOf, memoryOf, PROBED } from './footprint.ts';
import { GpuOutages, OUTAGES } from './gpu-outages.ts';
import { guard } from './guard.ts';
import { HostileTenant } from './hostile.ts';
import { EDITED, SHOWN, WELCOMED } from './isolation-checks.ts';
import { blockedIn, cpusOfProcess, killedIn, observeNode } from './observe.ts';
import { randomOf } from './random.ts';
import { Settings } from './settings.ts';
import { SlowProxy } from './slow-proxy.ts';
import { StateFolder } from './state-folder.ts';
import { Tenants } from './tenants.ts';
import { CPUS } from './workload.ts';

const LIFETIMES_A_ROUND = 50;
const MAX_PLACES = 12;
/** kubelet backs off from a volume for up to two minutes. */
const PATIENCE = { timeoutMs: 180_000, intervalMs: 500 };
/** For what only the agents have to do. They retry a failed write within 30 s. */
const AGENTS_PATIENCE = { timeoutMs: 60_000, intervalMs: 250 };
const SLOW_API_MS = 10_000;
/** Long enough for some pods to start meanwhile. */
const LEAST_FULL_MS = 3000;
/** A pod that takes longer than this to go and be replaced is waiting out a back-off. */
const STRAGGLING_MS = 8000;
/**
 * After an outage of the API server, kubelet's watch backs off twice, for up to a minute each, and no pod comes or goes.
 * So kubelet is restarted this long after the API server. After one outage in four it must find its own way back.
 */
const DEAF_KUBELET_MS = 2000;
const UNAIDED_EVERY = 4;

/** The part of `total` that is done after `done` of `count` equal steps. */
const portion = (total, done, count) => Math.round((total * done) / count);

/** One soak on the lab's node. docs/soak.md describes it. `say` gets a line for each thing that happens. */
export class Soak {
  /** After each round: its figures, and those of each agent. */
  rounds = [];
  /** How often each program was stopped, and each other fault came. */
  inflicted = {};
  /** How often kubelet was restarted besides, to end its back-off. */
  kubeletWakes = 0;
  agents = {};
  #lastNewcomer;
  #abort = new AbortController();
  #down = new Set();
  /** Since when, by agent. */
  #frozen = new Map();
  /** When kubelet or containerd was away, as `{ from, to }`. */
  #runtimeOutages = [];

  constructor(lab, { seed, lifetimes, faults, freezes = 2 * Math.ceil(faults / 100), say = () => {} }) {
    Object.assign(this, { lab, seed, lifetimes, faults, freezes, say });
  }

  async setUp() {
    const { lab } = this;
    const places = Math.min(MAX_PLACES, Math.ceil(this.lifetimes / 4));
    const actor = (stays) => (_, index) => ({ stays, random: randomOf(this.seed, stays, index) });
    this.places = Array.from({ length: places }, actor(false));
    this.residents = Array.from({ length: Math.ceil(places / 3) }, actor(true));
    // Only these live long enough to be sure to meet the watchdog.
    for (const [index, resident] of this.residents.entries())
      resident.use = ['full', 'greedy', 'direct'][index];

    // A little less than the pods would like.
    const gpuCount = Math.max(2, Math.ceil(places / 4));
    const driver = await buildFakeDriver(mkdtempSync(join(lab.scratch, 'driver-')), `${gpuCount}x16Gi`);
    const gpus = driver.gpus.map(({ uuid, totalBytes }) => ({
      uuid,
      memoryBytes: totalBytes - RESERVED_BYTES - 2 ** 28,
    }));
    const folder = (this.folder = mkdtempSync(join(lab.scratch, 'tenants-')));
    mkdirSync(join(folder, 'killed'));
    await Promise.all([
      buildProbe(join(folder, 'probe'), await addFakeCuda(driver), []),
      DEBIAN_IMAGE.load(lab),
    ]);
    this.hardware = { gpus, cpus: cpusOfProcess(process.pid) };

    this.stateFolder = await StateFolder.mount(lab);
    this.stateDir = this.stateFolder.path;
    this.proxy = await SlowProxy.listen();
    const flags = {
      gpu: ['--driver-root', driver.root, '--cpu-policy', 'exclusive', '--recovery-seconds', '1'],
      blkio: [],
    };
    for (const part of AGENTS) {
      const args = [
        ...flags[part],
        '--kubeconfig',
        this.proxy.kubeconfig(await lab.accounts.kubeconfig(part)),
      ];
      this.agents[part] = await lab.startAgent(part, args, { stateDir: this.stateDir, env: PROBED });
    }

    const namespace = (this.namespace = await lab.namespace());
    const storageClass = (this.storageClass = await lab.storageClass());
    const ofClass = { manifest: storageClass, settings: new Settings() };
    this.volumes = await Promise.all(
      ['csiVolume', 'csiVolume', 'localVolume'].map(async (kind, index) => {
        const volume = await lab[kind]({ namespace, storageClass, size: '16Mi' });
        return {
          ...volume,
          name: `v${index}`,
          sources: [{ manifest: volume.claim, settings: new Settings() }, ofClass],
        };
      }),
    );
    const { signal } = this.#abort;
    const options = { lab, namespace, folder, signal, patience: PATIENCE };
    const tenants = (this.tenants = new Tenants({ ...options, volumes: this.volumes }));
    const status = async () =>
      (await askAgents(this.stateDir)).agents.find(({ agent }) => agent === 'gpu').status;
    this.outages = new GpuOutages({
      lab,
      driver,
      tenants,
      status,
      stateDir: this.stateDir,
      patience: PATIENCE,
    });
    const [{ uuid }] = gpus;
    [this.hostile, this.bystander] = await Promise.all([
      HostileTenant.arrive(uuid, options),
      Bystander.arrive({ ...options, tenants, gpu: uuid }),
    ]);
    await this.#settle();
    this.idle = await this.#ofAgents(({ pid }) => handlesOf(pid));
  }

  /** Throws at the first thing that is wrong. It ends with no pod left. */
  async run() {
    const done = new AbortController();
    try {
      await Promise.race([this.#allRounds(), guard(() => this.look(), done.signal)]);
    } catch (error) {
      this.#abort.abort(error);
      throw error;
    } finally {
      done.abort();
    }
  }

  async tearDown() {
    this.#abort.abort();
    for (const agent of Object.values(this.agents)) await agent.stop();
    this.proxy?.close();
    await this.outages?.tearDown();
    await Promise.all([this.namespace?.delete(), this.hostile?.namespace.delete()]);
    await Promise.all([...(this.volumes ?? []), this.bystander?.volume].map((volume) => volume?.release()));
    await this.stateFolder?.unmount();
    if (this.storageClass) await this.lab.delete(this.storageClass);
  }

  /** What the checks for every moment need to see. */
  look() {
    const exited = AGENTS.filter((part) => !this.agents[part].running && !this.#down.has(part));
    return {
      ...{ ...this.hardware, ...observeNode(this.stateDir), exited },
      outage: this.outages.current,
      killed: killedIn(this.folder),
      blocked: blockedIn(this.folder),
      stateFreeMib: this.stateFolder.freeMib,
      frozen: [...this.#frozen].map(([part, since]) => ({
        part,
        seconds: (performance.now() - since) / 1000,
      })),
      startErrors: this.#allTenants.flatMap(({ startErrors }) => [...startErrors.values()]),
      runtimeOutages: this.#runtimeOutages,
      hostileNeverRan: [...this.hostile.neverRan],
    };
  }

  /**
   * Runs a pod with a share, a pin and an IO limit on the empty node, and gives what is then seen. Pods that kubelet
   * refuses are no finding, so without this a soak would pass in which the agents had long stopped serving.
   */
  async witness() {
    const { lab, tenants } = this;
    const wish = { core: 60, memory: 8, cpus: 1, use: 'full', volumes: this.volumes.slice(0, 1) };
    const launch = async () => {
      const pod = await tenants.launch(randomOf(this.seed, 'witness'), { wish });
      if (pod.outcome === 'ran') return pod;
      await tenants.remove(pod);
      throw new Error(`the empty node still serves: ${pod.name} did not run (${pod.outcome})`);
    };
    const { manifest, settings } = await eventually(launch, PATIENCE);
    await lab.annotate(manifest, {
      ...settings.note({ key: CPUS, text: '1', value: 1 }),
      ...settings.note({ key: 'v0.kube-ration.io/read-bps', text: '2M', value: 2e6 }),
    });
    return this.#settle(WITNESSED);
  }

  get #allTenants() {
    return [this.tenants, this.hostile.tenants];
  }

  /** What the checks for a settled node need to see. */
  async #observe() {
    const pods = new Map(
      (await Promise.all(this.#allTenants.map((each) => each.live()))).flatMap((live) => [...live]),
    );
    const pages = await Promise.all(Object.values(this.agents).map((agent) => agent.metrics()));
    return { ...this.look(), pods, metrics: pages.join('\n') };
  }

  async #allRounds() {
    const count = 2 * Math.ceil(this.lifetimes / LIFETIMES_A_ROUND / 2);
    const random = randomOf(this.seed, 'faults');
    // A restart hides a leak, so the agents live through the second half. They are hit twice as often before.
    const early = Math.min(this.faults, Math.max(5, Math.ceil(0.7 * this.faults)));
    const fills = Math.ceil(this.faults / 25);
    const halves = [
      withLoneFaults(
        random,
        planFaults(random, early > 5 ? [...AGENTS, ...AGENTS, ...DAEMONS] : [...AGENTS, ...DAEMONS], early),
        [...freezes(this.freezes), ...fullFolders(Math.floor(fills / 2))],
      ),
      withLoneFaults(
        random,
        planFaults(random, DAEMONS, this.faults - early),
        fullFolders(Math.ceil(fills / 2)),
      ),
    ];
    // On the empty node they are sure to get their GPU.
    await Promise.all([this.hostile.renew(), this.bystander.renew()]);
    for (let round = 0; round < count; round++) {
      const [half, step] = [halves[Number(round >= count / 2)], round % (count / 2)];
      const faults = half.slice(...[step, step + 1].map((steps) => portion(half.length, steps, count / 2)));
      // Slow faults let more pods run than are due. Later rounds make up for it, but none is left idle.
      const least = this.tenants.tally.ran + this.places.length;
      const outage = OUTAGES[round % OUTAGES.length];
      if (outage) {
        this.say(`a GPU is ${outage}`);
        this.#count(`${outage} GPU`);
        await this.outages.begin(outage);
        await this.#settle();
      }
      await this.#round(Math.max(portion(this.lifetimes, round + 1, count), least), faults);
      if (outage) {
        await this.#settle();
        await this.outages.end((uids) => this.#vacate(uids));
      }
      await this.#measure();
      await this.#checkBystander();
    }
    await Promise.all(this.#allTenants.map((each) => each.removeAll()));
    await this.#settle();
    await this.witness();
    await this.tenants.removeAll();
    await this.#measure();

    const memories = (part) => this.rounds.slice(count / 2).map((round) => round[part].memory);
    expectNone(AGENTS.flatMap((part) => growthOver(part, memories(part))));
    const leaked = (part) => growth(part, this.idle[part], handlesOf(this.agents[part].pid));
    await eventually(() => expectNone(AGENTS.flatMap(leaked)), PATIENCE);
  }

  /** Pods come and go until `goal` of them have run, and all of `faults` are over. */
  async #round(goal, faults) {
    const { tenants } = this;
    const from = tenants.tally.ran;
    const deadline = performance.now() + PATIENCE.timeoutMs * (2 + faults.length);
    let faulting = true;
    let doneAt;
    /** Since when each place has been replacing its pod. */
    const replacing = new Map();
    const goesOn = () => {
      this.#abort.signal.throwIfAborted();
      if (performance.now() > deadline) throw new Error(`only ${tenants.tally.ran} of ${goal} pods have run`);
      if (tenants.tally.ran < goal || faulting) return true;
      // Until a pod that was late by now is through, the other places have nothing to gain by idling.
      doneAt ??= performance.now();
      return [...replacing.values()].some((since) => doneAt - since > STRAGGLING_MS);
    };

    const inflictAll = async () => {
      let last;
      for (const [index, fault] of faults.entries()) {
        if (!fault.overlaps || this.#down.has(fault.target)) {
          await last;
          const due = from + portion(goal - from, index + 0.5, faults.length + 1);
          while (goesOn() && tenants.tally.ran < due) await sleep(100);
        }
        last = Promise.all([last, this.#inflict(fault)]);
      }
      await last;
      faulting = false;
    };
    const occupy = async (place) => {
      const { random, stays, use } = place;
      while (goesOn()) {
        const { pod } = place;
        const isDue = !stays || (pod && (await tenants.hasEnded(pod)));
        const launches = !pod || isDue;
        if (launches) replacing.set(place, performance.now());
        if (pod && isDue) await tenants.remove(pod, { force: random.chance(0.2) });
        if (launches) place.pod = await tenants.launch(random, { stays, use });
        replacing.delete(place);
        for (let edits = random.between(0, 2); edits > 0; edits--) {
          await sleep(random.between(0, launches ? 500 : 3000));
          await tenants.disturb(random, place.pod);
        }
      }
    };
    // A round's last pods stay, so that there is something to check.
    await Promise.all([
      inflictAll(),
      ...[...this.residents, ...this.places].map(occupy),
      this.hostile.stay(this.rounds.length - 1, goesOn),
      this.bystander.stay(goesOn),
      this.#lastNewcomer && tenants.remove(this.#lastNewcomer),
    ]);
  }

  async #inflict(fault) {
    const { target, signal, apiDelayMs } = fault;
    this.#count(signal === 'SIGSTOP' ? `frozen ${target}` : target);
    if (apiDelayMs) {
      this.say(`the API server answers the agents ${apiDelayMs} ms late`);
      this.#count('slowApi');
      this.proxy.slowDown(apiDelayMs, SLOW_API_MS);
    }
    const inflicting = target === STATE_FOLDER ? this.#fillStateFolder() : this.#restart(fault);
    await inflicting.catch((error) => this.#abort.abort(error));
  }

  async #vacate(uids) {
    const places = [...this.residents, ...this.places].filter(({ pod }) => uids.includes(pod?.uid));
    await Promise.all(places.map(({ pod }) => this.tenants.remove(pod)));
    for (const place of places) place.pod = undefined;
  }

  #count(what) {
    this.inflicted[what] = (this.inflicted[what] ?? 0) + 1;
  }

  async #restart(fault) {
    const { target, signal, downMs } = fault;
    this.say(`${signal} for ${target}, which stays down for ${downMs} ms`);
    const outage = { from: Date.now() };
    if (['kubelet', 'containerd'].includes(target)) this.#runtimeOutages.push(outage);
    if (signal === 'SIGSTOP') {
      // Its guard starts with it.
      await this.agents[target].ready();
      this.#frozen.set(target, performance.now());
    }
    this.#down.add(target);
    await inflict(this.agents[target] ?? this.lab[target], fault, () => this.#frozen.delete(target));
    this.#down.delete(target);
    outage.to = Date.now();
    if (target === 'apiServer' && this.inflicted.apiServer % UNAIDED_EVERY !== 0) await this.#wakeKubelet();
  }

  async #wakeKubelet() {
    await sleep(DEAF_KUBELET_MS);
    if (this.#down.has('kubelet')) return;
    this.kubeletWakes++;
    await this.#restart({ target: 'kubelet', signal: 'SIGTERM', downMs: 0 });
  }

  async #fillStateFolder() {
    await this.#agentsReady();
    this.say('the state folder is full');
    const edited = await this.stateFolder.whileFull(async () => {
      const edit = await this.bystander.edit();
      await Promise.all([this.#expectOfEdit(SHOWN, edit), sleep(LEAST_FULL_MS)]);
      return edit;
    });
    this.say('the state folder has room again');
    await this.#expectOfEdit(EDITED, edited);
  }

  #expectOfEdit(checks, edited) {
    const check = async () =>
      expectNone(findings(checks, { ...(await this.#observe()), edited: await edited() }));
    return eventually(check, AGENTS_PATIENCE);
  }

  /** On a settled node with the hostile pods, an edit must take effect, and a new pod must start with its limit. */
  async #checkBystander() {
    const { bystander, tenants } = this;
    // The sidecar may be ready a moment before it is connected to the runtime again.
    const welcome = async () => {
      const seen = await bystander.sendNewcomer();
      const found = findings(WELCOMED, seen);
      if (found.length === 0) return seen.pod;
      this.say(found[0]);
      await tenants.remove(seen.pod);
      return expectNone(found);
    };
    [this.#lastNewcomer] = await Promise.all([
      eventually(welcome, { timeoutMs: 20_000 }),
      bystander.edit().then((edit) => this.#expectOfEdit(EDITED, edit)),
    ]);
  }

  #agentsReady() {
    return Promise.all(Object.values(this.agents).map((agent) => agent.ready()));
  }

  async #settle(checks = SETTLED) {
    const check = async () => {
      if (this.#abort.signal.aborted) return undefined;
      await this.#agentsReady();
      const seen = await this.#observe();
      expectNone(findings(checks, seen));
      return seen;
    };
    const seen = await eventually(check, PATIENCE);
    this.#abort.signal.throwIfAborted();
    for (const each of this.#allTenants) each.settled();
    return seen;
  }

  async #measure() {
    const start = performance.now();
    const { containers, pins } = await this.#settle();
    const round = {
      ran: this.tenants.tally.ran,
      settleSeconds: (performance.now() - start) / 1000,
      containers: containers.length,
      pins: pins.length,
      ...(await this.#ofAgents(async (agent) => ({
        memory: await memoryOf(agent, PATIENCE),
        ...handlesOf(agent.pid),
      }))),
    };
    this.rounds.push(round);
    this.say(`${round.ran} pods have run; all checks hold after ${round.settleSeconds.toFixed(1)} s`);
    const shown = ({ heapMib, rssMib }) => `heap ${heapMib.toFixed(1)} MiB, RSS ${rssMib.toFixed(0)} MiB`;
    this.say(AGENTS.map((part) => `${part}: ${shown(round[part].memory)}`).join('; '));
  }

  async #ofAgents(measure) {
    return Object.fromEntries(
      await Promise.all(AGENTS.map(async (part) => [part, await measure(this.agents[part])])),
    );
  }
}

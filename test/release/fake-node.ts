import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { askAgents } from 'kube-ration/service';
import { writeMachine } from '../device-plugin/cpus/machine-tree.ts';
import { eventually } from '../eventually.ts';
import { ApiServer } from '../fakes/api-server.ts';
import { Kubelet } from '../fakes/kubelet.ts';
import { NodeTree } from '../fakes/node-tree.ts';
import { Runtime } from '../fakes/runtime.ts';
import { claimSource, podWithVolumes, putClaim } from '../fakes/storage.ts';
import { writeTree } from '../scratch.ts';
import { assertKept } from './names.ts';
import { PROGRAM, ration } from './program.ts';

export const GPUS = '2x16Gi,2x24Gi';
const PORTS = { gpu: 9461, blkio: 9462, monitor: 9463 };
const TIMEOUT = { timeoutMs: 40_000, intervalMs: 150 };

export const soon = (check) => eventually(check, TIMEOUT);

/** A container's limits. */
export const gpu = (core, memory) => ({
  ...(core && { 'kube-ration.io/gpu-core': String(core) }),
  ...(memory && { 'kube-ration.io/gpu-memory': String(memory) }),
});

/** A node of fakes, on which the built `ration` runs as a process. It has two NUMA nodes and the disk 7:1. */
export class FakeNode {
  #cleanups = [];

  static async open() {
    const dir = realpathSync(mkdtempSync(join(tmpdir(), 'ration-')));
    const node = new FakeNode();
    const tree = new NodeTree(dir);
    const [stateDir, cdiDir, driverRoot] = ['state', 'cdi', 'driver'].map((name) => join(dir, name));
    writeMachine(dir);
    writeTree(dir, {
      'sys/bus/pci/devices/0000:00:06.0/numa_node': '1\n',
      'proc/sys/kernel/random/boot_id': 'first\n',
    });
    tree.blockDevice('loop1', '7:1');
    const api = await ApiServer.listen(dir);
    const runtime = await Runtime.listen(join(dir, 'cri.sock'));
    const kubelet = await Kubelet.listen({ root: tree.kubeletRoot, cdiDir });
    runtime.updates = {
      push: ({ containerId, linux }) => node.setCpuset(runtime.containers.get(containerId), linux),
    };
    const resources = { cpu: '16', memory: '2Ki' };
    api.put({
      kind: 'Node',
      metadata: { name: 'node' },
      status: { capacity: resources, allocatable: resources },
    });
    node.defer(() => rmSync(dir, { recursive: true, force: true }));
    node.defer(() => Promise.all([api.close(), runtime.stop(), kubelet.stop()]));
    // Every socket and folder is named, so that no command falls back on one of this machine's.
    const env = {
      NODE_OPTIONS: `--import=${new URL('fake-host.js', import.meta.url)}`,
      FAKE_HOST: dir,
      NODE_NAME: 'node',
      KUBECONFIG: api.kubeconfig,
      RATION_KUBELET_ROOT: tree.kubeletRoot,
      RATION_CRI_ENDPOINT: runtime.endpoint,
      RATION_NRI_SOCKET: join(dir, 'no-nri.sock'),
      RATION_STATE_DIR: stateDir,
      RATION_CDI_DIR: cdiDir,
      RATION_DRIVER_ROOT: driverRoot,
    };
    return Object.assign(node, { dir, stateDir, cdiDir, driverRoot, tree, api, runtime, kubelet, env });
  }

  defer(cleanup) {
    this.#cleanups.push(cleanup);
  }

  async close() {
    while (this.#cleanups.length > 0) await this.#cleanups.pop()();
  }

  /** Runs a command that must succeed, and gives its output. */
  async ration(...args) {
    const { status, stdout, stderr } = await ration(args, this.env);
    assert.equal(status, 0, stderr);
    return stdout;
  }

  /** The port that an agent has got in place of `asked`. See fake-host.js. */
  portFor(asked) {
    const port = readFileSync(join(this.dir, `port-${asked}`), 'utf8');
    assert.match(port, /^\d+$/);
    return port;
  }

  async fetch(port, path, options) {
    return fetch(`http://127.0.0.1:${this.portFor(port)}${path}`, options);
  }

  /** Starts an agent, and gives it once it is ready. */
  async start(command, args = [], env = {}) {
    const child = spawn(
      process.execPath,
      [PROGRAM, command, '--listen', `127.0.0.1:${PORTS[command]}`, ...args],
      {
        env: { ...this.env, ...env },
      },
    );
    let log = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text));
    const closed = once(child, 'close');
    const agent = {
      get: (path) => this.fetch(PORTS[command], path),
      metrics: async () => (await agent.get('/metrics')).text(),
      status: async () =>
        (await askAgents(this.stateDir)).agents.find((each) => each.agent === command).status,
      stop: async () => (child.kill(), assert.equal((await closed)[0], 0, log)),
    };
    this.defer(() => (child.kill(), closed));
    await soon(async () => {
      if (child.exitCode === null) assert.equal(await (await agent.get('/readyz')).text(), 'ok\n');
    });
    assert.equal(child.exitCode, null, log);
    return agent;
  }

  /** Has kubelet admit a pod with the container `main`. */
  async admit(name, limits, annotations, main = {}) {
    await this.kubelet.waitForResources(...Object.keys(limits));
    const pod = this.api.put({
      kind: 'Pod',
      metadata: { name, namespace: 'shop', annotations },
      spec: {
        nodeName: 'node',
        containers: [{ name: 'main', resources: { limits, requests: { cpu: '16' } }, ...main }],
      },
    });
    await this.kubelet.admit(pod);
    return pod;
  }

  /** Records a pod's container as running on all CPUs, and gives the runtime's record. */
  run(pod, pids = []) {
    const record = this.tree.container(this.runtime, pod, 'main', pids);
    this.setCpuset(record, { cpusetCpus: '0-15', cpusetMems: '0-1' });
    return record;
  }

  setCpuset(record, { cpusetCpus, cpusetMems }) {
    if (!record) return;
    Object.assign(record, { cpus: cpusetCpus || record.cpus, mems: cpusetMems || record.mems });
    const files = { 'cpuset.cpus.effective': record.cpus, 'cpuset.mems.effective': record.mems };
    writeTree(this.tree.ioDir(record.cgroupsPath), files);
  }

  /** A pod with the volume `data`, whose claim and class are named as the pod. It runs unless `device` is null. */
  addVolumePod(name, { onPod, onClaim, onClass, device = '7:1', fsType } = {}) {
    this.api.put({ kind: 'StorageClass', metadata: { name, annotations: onClass } });
    putClaim(this.api, name, { annotations: onClaim, className: name, size: '2Gi' });
    const volumes = { data: claimSource(name) };
    const pod = podWithVolumes({
      name,
      nodeName: 'node',
      uid: crypto.randomUUID(),
      annotations: onPod,
      volumes,
    });
    if (device) this.runWithVolume(pod, { device, fsType });
    else pod.status.phase = 'Pending';
    return this.api.put(pod);
  }

  runWithVolume(pod, mount = { device: '7:1' }) {
    this.tree.mount(this.tree.volumePath(pod, `pv-${pod.metadata.name}`), mount);
    this.run(pod);
  }

  ioMaxFile(pod) {
    return join(this.tree.ioDir(this.tree.podCgroup(pod)), 'io.max');
  }

  /** Waits until the pod's `io.max` has this rule, less the keys that are `max`. */
  holds(pod, rule) {
    return soon(() =>
      assert.equal(readFileSync(this.ioMaxFile(pod), 'utf8').replace(/ \w+=max|\n/g, ''), rule),
    );
  }
}

/** Gathers the names that `read` gives, since no one moment shows them all. */
export class Sightings {
  names = new Set();
  #read;

  constructor(read) {
    this.#read = read;
  }

  /** Polls until each of `wanted` has been seen, and throws with those that never are. */
  include(...wanted) {
    return soon(async () => {
      if (wanted.some((name) => !this.names.has(name)))
        for (const name of await this.#read()) this.names.add(name);
      assertKept(wanted, this.names);
    });
  }
}

/** Call inside `describe`. `setUp(node)` runs once, on a node that the suite's tests share. */
export function useFakeNode(setUp) {
  let node;
  before(async function () {
    if (process.platform !== 'linux') this.skip();
    await setUp((node = await FakeNode.open()));
  });
  after(() => node?.close());
}

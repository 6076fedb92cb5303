import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cgroups, ContainerPids } from '../../shared/cgroup/index.ts';
import { CriClient } from '../../shared/cri/index.ts';
import { KubeClient, kubeletUid, watchNodePods } from '../../shared/kube/index.ts';
import { eventually } from '../eventually.ts';
import { Lab } from '../lab/lab.ts';
import { recordingLog } from '../fakes/agent-service.ts';
import { cgroupVersion, containerId } from './throttles.ts';

const THREE_PROCESSES = 'trap "exit 0" TERM; sleep inf & sleep inf & wait';

/** The pids whose environment has this marker, found without cgroups or the runtime. */
function marked(marker) {
  const has = (pid) => {
    try {
      return readFileSync(`/proc/${pid}/environ`, 'utf8').split('\0').includes(`MARKER=${marker}`);
    } catch {
      return false;
    }
  };
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && has(name))
    .map(Number)
    .sort((a, b) => a - b);
}

const markedPod = (marker, options) => ({
  name: marker,
  script: THREE_PROCESSES,
  env: [{ name: 'MARKER', value: marker }],
  ...options,
});

describe('the library on real containerd and kubelet', () => {
  let lab, namespace, cri, cgroups, pids, pods;

  before(async () => {
    lab = Lab.current();
    namespace = await lab.namespace();
    cri = new CriClient();
    cgroups = await Cgroups.discover();
    pids = new ContainerPids(cri, cgroups);
    const classes = {
      besteffort: undefined,
      burstable: { memory: '64Mi' },
      guaranteed: { memory: '64Mi', cpu: '200m' },
    };
    pods = await Promise.all(
      Object.entries(classes).map(([name, limits]) => lab.startPod(markedPod(name, { namespace, limits }))),
    );
    for (const name of Object.keys(classes)) await eventually(() => assert.equal(marked(name).length, 3));
  });
  after(async () => {
    cri.close();
    await namespace.delete();
  });

  it('finds the runtime, and lists and inspects containers without their secrets', async () => {
    const { endpoint, name, version } = await cri.version();
    assert.deepEqual([endpoint, name], [lab.criEndpoint, 'containerd']);
    assert.ok((await lab.run(['containerd', '--version'])).includes(version));

    const [pod] = pods;
    const [listed, ...others] = await cri.list({ podUid: pod.metadata.uid, state: 'running' });
    assert.deepEqual(
      [listed.id, listed.name, listed.podName, others],
      [containerId(pod), 'main', 'besteffort', []],
    );
    const details = await cri.inspect(listed.id);
    assert.ok(marked('besteffort').includes(details.pid));
    assert.doesNotMatch(JSON.stringify(details), /MARKER/);
  });

  it('joins containers and pids in every QoS class, by each way to the cgroup', async () => {
    for (const pod of pods) {
      const { name } = pod.metadata;
      assert.equal(pod.status.qosClass.toLowerCase(), name);
      const { id, pid, cgroupsPath } = await cri.inspect(containerId(pod));
      for (const clues of [{ id, cgroupsPath }, { id, pid }, { id }])
        assert.deepEqual(await cgroups.pids(await cgroups.ofContainer(clues)), marked(name));

      const owners = await pids.containersOf([...marked(name), process.pid]);
      assert.deepEqual(
        [...owners.values()].map((container) => container?.podName),
        [name, name, name, undefined],
      );
      assert.deepEqual((await pids.pidsOfAll()).get(id), marked(name));
    }
  });

  it('prints pids for a prefixed ID or a prefix, and fails by name for an unknown one', async () => {
    const id = containerId(pods[1]);
    for (const reference of [`containerd://${id}`, id.slice(0, 10)]) {
      const { status, stdout } = await lab.ration(['pids', reference]);
      assert.deepEqual([status, stdout], [0, `${marked('burstable').join('\n')}\n`]);
    }
    const { status, stdout, stderr } = await lab.ration(['pids', 'f'.repeat(64)]);
    assert.deepEqual([status, stdout], [1, '']);
    assert.match(stderr, /no container's ID begins with f{64}/);
  });

  it("updates a container's resources, also after the runtime has restarted", async () => {
    const id = containerId(pods[1]);
    const { dir } = await cgroups.ofContainer({ id }, 'memory');
    const limit = join(dir, cgroupVersion() === 2 ? 'memory.max' : 'memory.limit_in_bytes');
    await lab.containerd.stop();
    await assert.rejects(cri.version(), { code: 'unavailable' });
    await lab.containerd.start();
    await eventually(() => cri.updateResources(id, { memoryLimitInBytes: 48 * 2 ** 20 }));
    assert.equal(Number(readFileSync(limit, 'utf8')), 48 * 2 ** 20);
  });

  it("watches only this node's pods, and finds the cgroup of a static pod with any UID from its mirror", async () => {
    const configFile = join(lab.paths.config, 'kubelet.json');
    const staticPodPath = join(lab.scratch, 'static-pods');
    const uids = { hashed: undefined, named: 'my-static.pod-1', exported: randomUUID() };
    mkdirSync(staticPodPath);
    for (const [name, uid] of Object.entries(uids)) {
      const pod = lab.pod(markedPod(name));
      writeFileSync(
        join(staticPodPath, name),
        JSON.stringify({ ...pod, metadata: { ...pod.metadata, uid } }),
      );
    }
    writeFileSync(configFile, JSON.stringify({ ...JSON.parse(readFileSync(configFile)), staticPodPath }));

    const client = new KubeClient({ kubeconfig: lab.kubeconfig });
    const watch = watchNodePods(lab.nodeName, { client, log: recordingLog() });
    const stop = new AbortController();
    const running = watch.run(stop.signal);
    const named = (name) => watch.values().find(({ metadata }) => metadata.name === name);
    const away = await lab.create(
      lab.pod({ name: 'away', nodeName: 'another', terminationGracePeriodSeconds: 0 }),
    );
    try {
      await lab.kubelet.restart();
      for (const [name, given] of Object.entries(uids)) {
        await eventually(
          () => assert.ok(named(`${name}-lab`)?.status.startTime && marked(name).length === 3),
          lab.patience,
        );
        const mirror = named(`${name}-lab`);
        assert.equal(kubeletUid(mirror), given ?? mirror.metadata.annotations['kubernetes.io/config.hash']);
        const inPod = await cgroups.pids(await cgroups.ofPod(kubeletUid(mirror)));
        assert.ok(marked(name).every((pid) => inPod.includes(pid)));
        const sandbox = (await cri.listPods({ ready: true })).find(({ uid }) => uid === kubeletUid(mirror));
        assert.equal(sandbox.annotations['kubernetes.io/config.source'], 'file');
      }
      assert.equal(named('away'), undefined);

      for (const name of Object.keys(uids)) rmSync(join(staticPodPath, name));
      for (const name of Object.keys(uids))
        await eventually(() => assert.equal(named(`${name}-lab`), undefined), lab.patience);
    } finally {
      stop.abort();
      await running;
      client.close();
      await lab.delete(away);
    }
  });
});

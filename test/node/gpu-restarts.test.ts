import assert from 'node:assert/strict';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { askAgents } from '../../shared/service/index.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver, holdCommand } from '../fake-driver/build.ts';
import { expectOk } from '../lab/daemons.ts';
import { Lab } from '../lab/lab.ts';
import { restartContainerd } from './containerd-settings.ts';
import { restartKubeletWithPodsHeld } from './held-pods.ts';

const CDI_DIR = '/var/run/cdi';
const specs = () =>
  readdirSync(CDI_DIR)
    .filter((name) => name.startsWith('kube-ration-'))
    .sort();
const refusedByKubelet = ({ status }) =>
  status.phase === 'Failed' && /^(UnexpectedAdmissionError|OutOf)/.test(status.reason);

describe('ration gpu on a real node loses nothing', () => {
  let lab, driver, agent, namespace;
  /** The pods that must outlast every test, as `running()` gives them. */
  let kept;

  const soon = (check) => eventually(check, { ...lab.patience, intervalMs: 250 });
  const holder = (name, core, rest) => ({
    namespace,
    name,
    limits: gpu(core, 4),
    command: holdCommand(100),
    ...rest,
  });
  const startAgent = (stateDir, ...args) =>
    lab.startAgent('gpu', ['--driver-root', driver.root, ...args], { stateDir });
  const pods = async () => (await lab.api('GET', `/api/v1/namespaces/${namespace}/pods`)).items;

  /** Each pod with a share: the GPU that is booked for it, and its processes on that very GPU. */
  async function running() {
    const { gpus } = (await askAgents(agent.stateDir)).agents[0].status;
    const apps = gpus.flatMap(({ uuid, tenants }) =>
      tenants.filter(({ role }) => role === 'app').map(({ pod, pids }) => [pod, { uuid, pids }]),
    );
    return Object.fromEntries(apps);
  }

  /** Waits until exactly the pods `names` have shares, and a process each. */
  const settled = (names) =>
    soon(async () => {
      const now = await running();
      assert.deepEqual(Object.keys(now).sort(), names.toSorted());
      for (const [name, { pids }] of Object.entries(now))
        assert.equal(pids.length, 1, `${name} has no process`);
      return now;
    });

  async function unchanged() {
    await agent.ready();
    assert.deepEqual(await settled(Object.keys(kept)), kept);
  }

  /** Waits until the pods `names` have new processes, which must be on the same GPUs. */
  async function restartedInPlace(names) {
    const now = await soon(async () => {
      const found = await settled(Object.keys(kept));
      for (const name of names) assert.notDeepEqual(found[name].pids, kept[name].pids);
      return found;
    });
    for (const name of names) kept[name].pids = now[name].pids;
    assert.deepEqual(now, kept);
  }

  /** kubelet takes up a new pod only after it has admitted the old ones again. */
  async function kubeletHasResumed() {
    const canary = await lab.create(
      lab.pod({ namespace, nodeName: lab.nodeName, restartPolicy: 'Never', script: 'true' }),
    );
    await lab.waitSucceeded(canary);
  }

  async function withPodsHeldBack(startKubelet) {
    await restartKubeletWithPodsHeld(lab, agent, startKubelet);
    await kubeletHasResumed();
  }

  // The pod ends up alone on the second GPU, where no fresh placement would put it.
  before(async () => {
    lab = Lab.current();
    driver = await buildFakeDriver(join(lab.scratch, 'restarts-driver'), '2x80Gi');
    agent = await (await startAgent()).ready();
    namespace = await lab.namespace();
    const earlier = await lab.startPod(holder('earlier', 60));
    await lab.startPod(holder('plain', 60));
    await lab.delete(earlier);
    kept = await settled(['plain']);
    assert.equal(kept.plain.uuid, driver.gpus[1].uuid);
  });
  afterEach(async function () {
    if (this.currentTest.state !== 'failed') return;
    const warnings = lab.containerd.log().match(/.*level=(warning|error).*/g) ?? [];
    for (const lines of [agent.log().split('\n'), lab.kubelet.log().split('\n'), warnings])
      console.error(`${lines.slice(-25).join('\n')}\n`);
    for (const part of [lab.apiServer, lab.containerd, agent, lab.kubelet]) await part.start();
    console.error(
      await lab.kubectl([
        'get',
        'events',
        '-n',
        namespace.name,
        '--field-selector=reason!=MissingClusterDNS',
      ]),
    );
  });
  after(async () => {
    await lab.api('DELETE', `/apis/apps/v1/namespaces/${namespace}/replicasets`);
    await namespace.delete();
    await soon(() => assert.deepEqual(specs(), []));
    await agent.stop();
  });

  it('when the agent is killed in the middle of a burst', async () => {
    const create = (index) => lab.create(lab.pod(holder(`burst-${index}`, 5)));
    const first = await Promise.all([0, 1, 2, 3].map(create));
    await eventually(() => assert.ok(specs().length > 1), { ...lab.patience, intervalMs: 2 });
    const [second] = await Promise.all([Promise.all([4, 5, 6, 7].map(create)), agent.restart('SIGKILL')]);

    // kubelet fails a pod that arrives while the agent is down. Every other one must run.
    const burst = await soon(async () => {
      const now = await Promise.all([...first, ...second].map((pod) => lab.get(pod)));
      for (const pod of now)
        assert.ok(pod.status.phase === 'Running' || refusedByKubelet(pod), `${pod.metadata.name} waits`);
      return now;
    });
    const admitted = burst.filter((pod) => !refusedByKubelet(pod)).map(({ metadata }) => metadata.name);
    assert.notDeepEqual(admitted, []);
    await settled(['plain', ...admitted]);

    assert.equal(await agent.stop('SIGTERM'), 0);
    await Promise.all(burst.map((pod) => lab.delete(pod)));
    await agent.start();
    await unchanged();
    await soon(() => assert.equal(specs().length, 1));
  });

  it('when kubelet restarts, however quickly', async () => {
    await lab.kubelet.restart('SIGKILL');
    await lab.kubelet.restart('SIGKILL');
    await agent.ready();
    await lab.kubelet.restart();
    await kubeletHasResumed();
    await unchanged();
  });

  it('but what kubelet fails when it starts without the agent, whose share goes to its replacement', async () => {
    const labels = { app: 'replica' };
    // It needs a GPU to itself, so the replacement can run only on the share of the first.
    const replica = lab.pod(holder(undefined, 60, { initContainers: [{ limits: gpu(60, 4) }] }));
    const replicas = await lab.create({
      apiVersion: 'apps/v1',
      kind: 'ReplicaSet',
      metadata: { namespace: namespace.name, name: 'replica' },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: replica.spec } },
    });
    const runningReplica = () =>
      soon(
        async () =>
          (await pods()).find(({ metadata, status }) => metadata.labels?.app && status.phase === 'Running') ??
          assert.fail('no replica runs'),
      );
    const first = await runningReplica();

    await agent.stop();
    await lab.kubelet.restart();
    // It ends as Succeeded, since it exits with 0 when asked to stop. Only the Event says why.
    const ended = { ...replica, metadata: first.metadata };
    await soon(async () => {
      assert.match((await lab.events(ended)).map(({ reason }) => reason).join(), /UnexpectedAdmissionError/);
      assert.notEqual((await lab.get(ended)).status.phase, 'Running');
    });
    await agent.start();
    await settled(['plain', (await runningReplica()).metadata.name]);

    await lab.delete(replicas);
    await unchanged();
  });

  describe('with a GPU init container and a restarted container among its pods', () => {
    const stateFile = () => join(agent.stateDir, 'gpu/placements.json');

    before(async () => {
      const crashesOnce = `[ -e /mnt/work/ran ] && exec ${holdCommand(100).join(' ')}; touch /mnt/work/ran; exit 1`;
      await lab.startPod(holder('with-init', 45, { initContainers: [{ limits: gpu(45, 8) }] }));
      await lab.create(
        lab.pod(
          holder('restarted', 10, {
            command: undefined,
            script: crashesOnce,
            volumes: { work: { emptyDir: {} } },
          }),
        ),
      );
      kept = { ...(await settled(['plain', 'with-init', 'restarted'])), plain: kept.plain };
    });

    it('when kubelet restarts', async () => {
      await withPodsHeldBack(() => lab.kubelet.start());
      await unchanged();
    });

    it('when containerd restarts', async () => {
      await restartContainerd(lab);
      await kubeletHasResumed();
      await unchanged();
    });

    it('when a new agent overlaps with the old, as in a rolling update', async () => {
      const [old, next] = [agent, await startAgent(agent.stateDir)];
      await next.ready();
      assert.match(next.log(), /waiting for another GPU agent/);
      assert.doesNotMatch(next.log(), /registered with kubelet/);
      await unchanged();

      agent = next;
      assert.equal(await old.stop(), 0);
      await next.until('take over', () =>
        assert.equal(next.log().match(/"registered with kubelet"/g)?.length, 2),
      );
      await unchanged();
    });

    it('when --gpus and --headroom shrink the node, and kubelet restarts', async () => {
      const { stateDir } = agent;
      await agent.stop();
      agent = await (await startAgent(stateDir, '--gpus=0', '--headroom=79Gi')).ready();
      await withPodsHeldBack(() => lab.kubelet.start());
      const [plain] = (await pods()).filter(({ metadata }) => metadata.name === 'plain');
      const pod = { ...plain, apiVersion: 'v1', kind: 'Pod' };
      await lab.kubectl([
        'annotate',
        '-n',
        namespace.name,
        'pod',
        'plain',
        'kube-ration.io/gpu-core-limit=90',
      ]);
      await soon(async () =>
        assert.match(await lab.exec(pod, 'main', ['cat', '/etc/kube-ration/limits']), /^core-limit 90$/m),
      );

      await agent.stop();
      agent = await startAgent(stateDir);
      await unchanged();
    });

    for (const [what, damage] of [
      ['lost', () => rmSync(stateFile())],
      ['corrupt', () => writeFileSync(stateFile(), readFileSync(stateFile()).subarray(0, 200))],
    ]) {
      it(`when its state file is ${what}`, async () => {
        await agent.kill();
        damage();
        await agent.start();
        await unchanged();
      });
    }

    it('when the node reboots, and kubelet replays its replies without Allocate', async () => {
      const before = specs();
      await withPodsHeldBack(async () => {
        await agent.kill();
        const ctr = (...args) => lab.run(['ctr', '--namespace=k8s.io', 'tasks', ...args]);
        for (const task of (await ctr('list', '--quiet')).match(/\w+/g))
          await ctr('kill', '--signal=KILL', task);
        await lab.containerd.stop();
        for (const name of before) rmSync(join(CDI_DIR, name));
        await lab.containerd.start();
        await agent.start();
        await agent.until('start', () => agent.metrics());
        await lab.kubelet.start();
      });
      await restartedInPlace(Object.keys(kept));
      assert.deepEqual(specs(), before);
    });

    it('when the API server is away, even if the agent and a container restart meanwhile', async () => {
      await lab.apiServer.stop('SIGKILL');
      await agent.kill();
      await agent.start();
      assert.deepEqual(await settled(Object.keys(kept)), kept);
      await assert.rejects(expectOk(`${agent.url}/readyz`), /pods: /);

      process.kill(kept.plain.pids[0]);
      await restartedInPlace(['plain']);
      await lab.apiServer.start();
      await unchanged();
    });
  });

  // Mocha runs a suite's own tests first, and this one leaves a pod that is of no use to the others.
  describe('when kubelet loses its checkpoint', () => {
    it('and tells a pod whose container can no longer restart', async () => {
      await withPodsHeldBack(() => {
        rmSync(join(lab.kubeletRoot, 'device-plugins/kubelet_internal_checkpoint'));
        return lab.kubelet.start();
      });
      const [plain] = (await pods()).filter(({ metadata }) => metadata.name === 'plain');
      await soon(async () => {
        const events = await lab.events({ ...plain, kind: 'Pod' });
        assert.ok(events.some(({ type, reason }) => type === 'Warning' && reason === 'GpuAllocationLost'));
      });
      assert.deepEqual((await running()).plain, kept.plain);
    });
  });
});

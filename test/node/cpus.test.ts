import assert from 'node:assert/strict';
import { once } from 'node:events';
import { copyFileSync, existsSync, readFileSync, rmSync, watch, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { readAnyCpuState } from '../../device-plugin/cpus/any-state.ts';
import { cpuStatePath } from '../../device-plugin/cpus/policy.ts';
import { CpuSet } from '../../shared/cgroup/index.ts';
import { CriClient } from '../../shared/cri/index.ts';
import { eventually } from '../eventually.ts';
import { sampleValue } from '../samples.ts';
import { restartContainerd } from './containerd-settings.ts';
import { useGpuNode } from './gpu-node.ts';
import { allowed, bornWith, CPUS, gpuWitness, movesTo, SHOW, witness } from './pinning.ts';

// However many CPUs the lab has, exactly one can be pinned.
const ALL = CpuSet.parse(/Cpus_allowed_list:(.*)/.exec(readFileSync('/proc/self/status', 'utf8'))[1]);
const SHARED = ALL.first(ALL.size - 1);
const OWN = String(ALL.without(SHARED));
const EXCLUSIVE = ['--cpu-policy', 'exclusive', '--reserved-cpus', String(SHARED)];

const asking = (options) => ({ annotations: { [CPUS]: '1' }, containers: [gpuWitness()], ...options });
const idOf = (pod) => pod.status.containerStatuses[0].containerID.replace('containerd://', '');

function usePinningNode(args = []) {
  const node = useGpuNode({ args: [...EXCLUSIVE, ...args] });
  return Object.assign(node, {
    saved: () => readAnyCpuState(cpuStatePath(node.agent.stateDir)),
    bystander: () => node.start({ containers: [witness] }),
    stands: (pod, state, reason) =>
      eventually(async () => {
        const labels = { pod: pod.metadata.name, state, reason };
        assert.equal(sampleValue(await node.agent.metrics(), 'ration_cpu_pin_state', labels), 1);
      }, node.lab.patience),
    /** Runs another agent on the same state, which is expected to exit. */
    refusal: async (flags) => {
      const { status, stdout, stderr } = await node.lab.ration([
        ...['gpu', '--node-name', node.lab.nodeName, '--kubeconfig', node.lab.kubeconfig],
        ...[
          '--listen',
          '127.0.0.1:0',
          '--state-dir',
          node.agent.stateDir,
          '--driver-root',
          node.driver.root,
          ...flags,
        ],
      ]);
      assert.equal(status, 1);
      return stdout + stderr;
    },
  });
}

describe('exclusive CPUs on a real node', () => {
  const node = usePinningNode();

  it('pins from the first instruction, moves all others, and holds the next pod until the CPU is free', async () => {
    const { lab } = node;
    const bystander = await node.bystander();
    assert.equal((await bornWith(lab, bystander)).cpus, String(ALL));

    const first = await node.start(
      asking({ initContainers: [{ ...gpuWitness(), script: SHOW }], containers: [gpuWitness(), witness] }),
    );
    assert.equal((await bornWith(lab, first, 'init-0')).cpus, OWN);
    assert.equal((await bornWith(lab, first)).cpus, OWN);
    assert.equal((await bornWith(lab, first, 'main-1')).cpus, String(SHARED));
    assert.equal((await allowed(lab, bystander)).cpus, String(SHARED));
    await node.eventOf(first, 'CpusPinned', new RegExp(`"main" has CPU ${OWN} on NUMA node \\d`));

    const second = await node.create(asking());
    await node.eventOf(
      second,
      'CpusNotPinned',
      /TooFewCpus: container "main" needs 1 exclusive CPU, .* has 0/,
    );
    await node.eventOf(second, 'Failed', /TooFewCpus/);
    assert.equal((await lab.get(second)).status.phase, 'Pending');
    const { stdout } = await lab.ration(['status', '--state-dir', node.agent.stateDir]);
    assert.match(
      stdout,
      new RegExp(`policy exclusive +default ${SHARED} [^]*pending +TooFewCpus[^]*hooks: NRI`),
    );

    await lab.delete(first);
    await node.eventOf(second, 'CpusPinned', new RegExp(`has CPU ${OWN}`));
    // An edit spares kubelet its wait before the next try.
    await lab.annotate(second, { retry: 'now' });
    await lab.waitRunning(second);
    assert.equal((await bornWith(lab, second)).cpus, OWN);

    await lab.delete(second);
    await movesTo(lab, bystander, ALL);
    assert.deepEqual((await node.saved()).entries, []);
  });

  it("holds through a container's restart, containerd's, another program's update and a resize", async () => {
    const { lab } = node;
    const [bystander, pod] = await Promise.all([node.bystander(), node.start(asking())]);
    await lab.exec(pod, 'main', ['kill', '-USR1', '1']).catch(() => {});
    await eventually(async () => {
      const [{ restartCount, state }] = (await lab.get(pod)).status.containerStatuses;
      assert.ok(restartCount === 1 && state.running);
    }, lab.patience);
    assert.equal((await bornWith(lab, pod)).cpus, OWN);

    await restartContainerd(lab);
    await eventually(async () => assert.equal((await node.status()).cpus.exclusive.hooks.transport, 'nri'));
    const cri = new CriClient({ endpoint: lab.criEndpoint });
    await cri.updateResources(idOf(bystander), { cpusetCpus: String(ALL) }).finally(() => cri.close());
    await eventually(async () =>
      assert.equal(sampleValue(await node.agent.metrics(), 'ration_cpu_repairs_total'), 1),
    );
    await movesTo(lab, bystander, SHARED);

    const resize = async (cpu) => {
      const patch = JSON.stringify({
        spec: { containers: [{ name: 'main', resources: { requests: { cpu } } }] },
      });
      const { namespace, name } = pod.metadata;
      await lab.kubectl(['patch', 'pod', '-n', namespace, name, '--subresource=resize', '-p', patch]);
    };
    await resize('1500m');
    await eventually(async () => {
      assert.equal((await lab.get(pod)).status.containerStatuses[0].resources.requests.cpu, '1500m');
    }, lab.patience);
    assert.equal((await allowed(lab, pod)).cpus, OWN);
    assert.equal(sampleValue(await node.agent.metrics(), 'ration_cpu_repairs_total'), 1);

    await resize('500m');
    await node.stands(pod, 'invalid', 'NoCpuRequest');
    await movesTo(lab, pod, ALL);
    await movesTo(lab, bystander, ALL);
  });

  it('neither leaks a CPU nor gives one twice when it is killed in the middle of a decision', async () => {
    const { lab, agent } = node;
    const pods = await Promise.all([node.start(asking()), node.start(asking({ annotations: {} }))]);
    const folder = dirname(cpuStatePath(agent.stateDir));
    // As the new state is being written, and when it is on disk but no container has been moved.
    for (const [round, file] of ['.cpus.json.tmp', 'cpus.json', 'cpus.json', '.cpus.json.tmp'].entries()) {
      const [giver, taker] = round % 2 === 0 ? pods : pods.toReversed();
      await lab.annotate(taker, { [CPUS]: '1' });
      await node.stands(taker, 'pending', 'TooFewCpus');
      const watcher = watch(folder, (_, name) => name === file && watcher.emit('due'));
      const killed = once(watcher, 'due').then(() => agent.stop('SIGKILL'));
      await lab.annotate(giver, { [CPUS]: null });
      await killed.finally(() => watcher.close());

      const { defaultCpus, entries } = await node.saved();
      assert.deepEqual([defaultCpus, ...entries.map(({ cpus }) => cpus)].map(String), [String(SHARED), OWN]);
      await agent.start();
      await agent.ready();
      await node.stands(taker, 'applied', 'Pinned');
      const found = await Promise.all([giver, taker].map((pod) => allowed(lab, pod)));
      assert.deepEqual(
        found.map(({ cpus }) => cpus),
        [String(SHARED), OWN],
      );
    }

    await agent.stop('SIGKILL');
    const [latecomer] = await Promise.all([node.bystander(), lab.delete(pods[0])]);
    await agent.start();
    await movesTo(lab, pods[1], ALL);
    assert.deepEqual((await node.saved()).entries, []);
    await agent.ready();
    await lab.annotate(pods[1], { [CPUS]: '1' });
    await movesTo(lab, latecomer, SHARED);
  });

  it("refuses beside kubelet's static policy, and takes over from the file that kubelet wrote", async () => {
    const { lab, agent } = node;
    const [settings, theirs] = [
      join(lab.paths.config, 'kubelet.json'),
      join(lab.kubeletRoot, 'cpu_manager_state'),
    ];
    const usual = readFileSync(settings, 'utf8');
    const restartKubelet = async (changes) => {
      await lab.kubelet.stop();
      writeFileSync(settings, JSON.stringify({ ...JSON.parse(usual), ...changes }));
      rmSync(theirs);
      await lab.kubelet.start();
    };
    assert.match((await lab.ration(['cpu-state', theirs])).stdout, /checksum verified\npolicy +none/);

    await agent.stop();
    const copy = join(lab.scratch, 'cpu_manager_state');
    let pod;
    try {
      await restartKubelet({ cpuManagerPolicy: 'static', reservedSystemCPUs: String(SHARED) });
      pod = await node.start({ limits: { cpu: '1', memory: '64Mi' } });
      copyFileSync(theirs, copy);
      assert.match(await node.refusal(EXCLUSIVE), /kubelet's own CPU manager policy is static/);
      const { stdout } = await lab.ration(['cpu-state', theirs, '--import', '--state-dir', agent.stateDir]);
      assert.match(stdout, new RegExp(`${pod.metadata.uid} +main +${OWN}\n`));
      assert.deepEqual(readFileSync(theirs), readFileSync(copy));
    } finally {
      await restartKubelet({});
    }

    // The same entry as an old kubelet kept it, through the real runtime.
    const entries = { [idOf(pod)]: OWN };
    writeFileSync(copy, JSON.stringify({ policyName: 'static', defaultCpuSet: String(SHARED), entries }));
    const migrated = await lab.ration([
      'cpu-state',
      copy,
      '--import',
      '--state-dir',
      join(lab.scratch, 'migrated'),
    ]);
    assert.match(migrated.stdout, new RegExp(`${pod.metadata.uid} +main +${OWN}\n`));

    await agent.start();
    await agent.ready();
    await node.stands(pod, 'applied', 'Pinned');
    const bystander = await node.bystander();
    assert.equal((await bornWith(lab, bystander)).cpus, String(SHARED));
    assert.equal((await allowed(lab, pod)).cpus, OWN);
    await lab.delete(pod);
    await movesTo(lab, bystander, ALL);
  });
});

describe('exclusive CPUs on a real node, without NRI', () => {
  const node = usePinningNode(['--nri-socket', 'off']);

  it('pins by CRI and says what is lost; the policy cannot be turned off until it is lifted', async () => {
    const { lab, agent } = node;
    const pod = await node.start(asking());
    const [bystander, second] = await Promise.all([node.bystander(), node.create(asking())]);
    await movesTo(lab, pod, OWN);
    await movesTo(lab, bystander, SHARED);
    await node.stands(pod, 'applied', 'Pinned');
    await node.eventOf(second, 'Failed', /TooFewCpus/);
    const { stdout } = await lab.ration(['status', '--state-dir', agent.stateDir]);
    assert.match(
      stdout,
      /hooks: no NRI \(it is turned off\)\n +note: without NRI, a new container runs on all CPUs/,
    );

    await agent.stop();
    const path = cpuStatePath(agent.stateDir);
    assert.match(
      await node.refusal([]),
      new RegExp(`${path} was saved under .*exclusive.* Drain the node and delete`),
    );
    const lifted = await lab.ration(['lift', '--agent', 'gpu', '--state-dir', agent.stateDir]);
    assert.match(lifted.stdout, /lifted the CPU sets of \d+ containers/);
    for (const each of [pod, bystander]) assert.equal((await allowed(lab, each)).cpus, String(ALL));
    assert.equal(existsSync(path), false);
  });
});

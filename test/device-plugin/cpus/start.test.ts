import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import sinon from 'sinon';
import { liftCpus } from '../../../device-plugin/cpus/lift.ts';
import { cpuStatePath } from '../../../device-plugin/cpus/policy.ts';
import { PodCache } from '../../../device-plugin/allocations/pod-cache.ts';
import { Cgroups, CpuSet } from '../../../shared/cgroup/index.ts';
import { CriClient } from '../../../shared/cri/index.ts';
import { eventually } from '../../eventually.ts';
import { CPUS, NUMA_EXCLUSIVE } from '../../node/pinning.ts';
import { sampleValue, samples } from '../../samples.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { DISK_ERRORS, failCall } from '../../fakes/failing-writes.ts';
import { timeSkipper } from '../../fakes/skipped-time.ts';
import { NriRuntime } from '../../fakes/nri-runtime.ts';
import { CORE, gpu, MEMORY } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';
import { writeMachine } from './machine-tree.ts';

describe('the CPU policy on a simulated node', () => {
  const node = useSimulatedNode('1x16Gi');
  const scratch = useScratch();
  let nri, exclusive;

  /** What the runtime and the kernel make of a cpuset. */
  function apply(record, { cpusetCpus, cpusetMems }) {
    record.cpus = cpusetCpus || record.cpus;
    record.mems = cpusetMems || record.mems;
    const files = { 'cpuset.cpus.effective': record.cpus, 'cpuset.mems.effective': record.mems };
    writeTree(node.tree.ioDir(record.cgroupsPath), files);
  }

  beforeEach(async () => {
    writeMachine(node.dir);
    writeTree(node.dir, { 'sys/bus/pci/devices/0000:00:06.0/numa_node': '1\n' });
    nri = await NriRuntime.listen(join(node.dir, 'nri.sock'), node.runtime);
    scratch.defer(() => nri.stop());
    exclusive = { cpuPolicy: 'exclusive', nriSocket: nri.socketPath };
    node.runtime.updates = {
      push: ({ containerId, linux }) => apply(node.runtime.containers.get(containerId), linux),
    };
  });

  async function admit(name, annotations, { cpu = '16', limits = gpu(10, 4), namespace = 'shop' } = {}) {
    const pod = node.api.put({
      kind: 'Pod',
      metadata: { name, namespace, annotations },
      spec: { nodeName: 'node', containers: [{ name: 'main', resources: { limits, requests: { cpu } } }] },
    });
    await node.kubelet.admit(pod);
    return pod;
  }

  /** Creates a pod's container as kubelet and the runtime would. Its record has its `cpus` and `mems`. */
  async function create(pod, options) {
    await node.kubelet.start(pod, 'main', options);
    await eventually(() => assert.ok(nri.plugin));
    const record = node.tree.container(node.runtime, pod, 'main');
    Object.assign(record, { state: 'created', cpus: '0-15', mems: '0-1' });
    const { adjustment } = await nri.event('CreateContainer', record).catch((error) => {
      node.runtime.containers.delete(record.id);
      throw error;
    });
    const { cpus, mems } = adjustment.linux.resources?.cpu ?? {};
    apply(record, { cpusetCpus: cpus, cpusetMems: mems });
    return record;
  }

  async function run(pod, options) {
    const record = await create(pod, options);
    record.state = 'running';
    await nri.event('PostStartContainer', record);
    return record;
  }

  const plain = async (name) => run(await admit(name, {}, { limits: {} }));
  const hasReason = (pod, reason, pattern = /./) =>
    eventually(async () => {
      const found = (await node.status()).cpus.pods.find(({ podUid }) => podUid === pod.metadata.uid);
      assert.equal(found?.reason, reason);
      assert.match(found.message, pattern);
    });
  const hasEvents = (pod, ...reasons) =>
    eventually(() => {
      const all = node.api.events(pod).map(({ reason }) => reason);
      assert.deepEqual(
        all.filter((reason) => reason.startsWith('Cpu')),
        reasons,
      );
    });
  const has = (record, cpus) => eventually(() => assert.equal(record.cpus, cpus));
  const failedStart = async (options) => (await node.launch(options)).launched;
  async function lift() {
    const cri = new CriClient({ endpoint: node.runtime.endpoint });
    const { stateDir, dir: hostRoot, tree } = node;
    const cgroups = await Cgroups.discover({ procRoot: tree.procRoot });
    return liftCpus({ stateDir, kubeletRoot: tree.kubeletRoot, cri, cgroups, hostRoot }).finally(() =>
      cri.close(),
    );
  }
  const kubeletPolicy = (policyName) =>
    writeTree(node.tree.kubeletRoot, {
      cpu_manager_state: JSON.stringify({ policyName, defaultCpuSet: '' }),
    });

  it('clears the CPUs before a pod starts, and frees them only when its last container has stopped', async () => {
    await node.startAgent(exclusive);
    const bystander = await plain('web');
    const pod = await admit('train', { [CPUS]: '6' }, { cpu: '4500m' });
    await node.kubelet.start(pod);
    assert.deepEqual([bystander.cpus, bystander.mems], ['0-3,6-11,14-15', '0-1']);
    const record = await run(pod);
    assert.deepEqual([record.cpus, record.mems], ['4-5,12-13', '1']);
    await hasReason(
      pod,
      'Pinned',
      /has CPUs 4-5,12-13 on NUMA node 1; the CPU request of "main" allows 4, not 6/,
    );
    const page = await node.metrics();
    assert.equal(
      sampleValue(page, 'ration_cpu_container_pinned_cpus', { pod: 'train', cpus: '4-5,12-13' }),
      4,
    );
    assert.deepEqual(
      samples(page, 'ration_cpu_free_cpus').map(({ value }) => value),
      [7, 4],
    );

    await node.agent.stop();
    await node.startAgent(exclusive);
    await hasReason(pod, 'Pinned');
    await hasEvents(pod, 'CpusPinned');

    node.api.remove(pod);
    await hasReason(await admit('next', { [CPUS]: '8' }), 'TooFewCpus', /has 4 for it/);
    record.state = 'exited';
    await nri.event('StopContainer', record);
    await has(bystander, '0-3,8-11');
    assert.deepEqual(samples(await node.metrics(), 'ration_cpu_pin_state', { pod: 'train' }), []);
  });

  it('blocks a pod in pre-create when kubelet skips its own call, with or without the API server', async () => {
    await node.startAgent(exclusive);
    const pinned = await admit('modest', { [CPUS]: '2' });
    await hasReason(pinned, 'Pinned');
    const pod = await admit('greedy', { [CPUS]: '7' });
    await assert.rejects(
      run(pod),
      /TooFewCpus: .* needs 7 exclusive CPUs, and NUMA node 1, where its GPU is, has 6 for it; wait/,
    );
    await assert.rejects(run(pod, { preStart: false }), /cpus: TooFewCpus/);
    await hasEvents(pod, 'CpusNotPinned');
    const unconcerned = await admit('unconcerned', {});
    await node.kubelet.start(unconcerned);

    await node.agent.stop();
    await node.api.close();
    node.agent = await node.launch(exclusive);
    await node.agent.launched;
    await assert.rejects(run(pod, { preStart: false }), /cpus: PodUnknown/);
    assert.equal((await run(pinned, { preStart: false })).cpus, '4,12');
    assert.equal((await run(unconcerned, { preStart: false })).cpus, '0-3,5-11,13-15');
  });

  it('lets a pod that has waited for a minute start on the shared CPUs, and pins it when it can', async () => {
    const skip = timeSkipper(scratch);
    await node.startAgent(exclusive);
    const first = await admit('first', { [CPUS]: '2' });
    await hasReason(first, 'Pinned');
    const pod = await admit('second', { [CPUS]: '8' });
    for (let tries = 0; tries < 2; tries++) {
      await assert.rejects(run(pod), /TooFewCpus/);
      skip(30_000);
    }
    const record = await run(pod);
    assert.equal(record.cpus, '0-3,5-11,13-15');
    await hasEvents(pod, 'CpusNotPinned', 'CpusNotPinned');
    assert.match(node.api.events(pod).at(-1).message, /starts on the shared CPUs.*TooFewCpus/);
    node.api.annotate(first, { [CPUS]: null });
    await has(record, '4-7,12-15');
  });

  it("reads a pod's many annotations once, however many other containers start", async () => {
    await node.startAgent(exclusive);
    const many = Object.fromEntries(Array.from({ length: 5000 }, (_, index) => [`k${index}`, '']));
    const hostile = await admit('hostile', { ...many, [CPUS]: '1'.padEnd(10 * 16_384) });
    await hasReason(hostile, 'InvalidAnnotation', /^.{0,400}$/);
    const pod = await admit('train', { [CPUS]: '2' });
    await hasReason(pod, 'Pinned');
    const record = await create(pod);
    const keys = sinon.spy(Object, 'keys');
    await nri
      .event('PostStartContainer', Object.assign(record, { state: 'running' }))
      .finally(() => keys.restore());
    assert.deepEqual(
      [record.cpus, keys.args.filter(([object]) => 'k0' in Object(object)).length],
      ['4,12', 0],
    );
  });

  it('follows edits live, keeps a pin through a bad value, and counts only a granted resize', async () => {
    await node.startAgent(exclusive);
    const pod = await admit('train', { [CPUS]: '2' }, { cpu: '2' });
    const record = await run(pod);
    const resize = (allocated) =>
      node.api.update(pod, (stored) => {
        stored.metadata.annotations[CPUS] = '4';
        stored.spec.containers[0].resources.requests.cpu = '4';
        stored.status = { containerStatuses: [{ name: 'main', allocatedResources: { cpu: allocated } }] };
      });
    resize('2');
    await hasReason(pod, 'Pinned', /allows 2, not 4/);
    resize('4');
    await has(record, '4-5,12-13');
    node.api.annotate(pod, { [CPUS]: 'two' });
    await hasReason(pod, 'InvalidAnnotation', /cannot read .*"two".* has CPUs 4-5,12-13/);
    node.api.annotate(pod, { [CPUS]: null });
    await eventually(() => assert.deepEqual([record.cpus, record.mems], ['0-15', '0-1']));
  });

  it('says why a pod gets no CPUs, and lets it run on the shared ones', async () => {
    await node.startAgent(exclusive);
    for (const [name, annotations, options, reason, pattern] of [
      ['fraction', { [CPUS]: '1.5' }, {}, 'InvalidAnnotation', /write a whole number/],
      ['typo', { 'kube-ration.io/cpu': '2' }, {}, 'InvalidAnnotation', /kube-ration.io\/cpu is unknown/],
      ['alone', { [NUMA_EXCLUSIVE]: 'true' }, {}, 'InvalidAnnotation', /no effect without/],
      ['small', { [CPUS]: '2' }, { cpu: '999m' }, 'NoCpuRequest', /at most its CPU request/],
      ['greedy', { [CPUS]: '9' }, {}, 'ExceedsNode', /needs 9 .* has 8 for it, even with no other pod/],
      ['gpuless', { [CPUS]: '2' }, { limits: {} }, 'NoGpu', /the pod has none/],
    ]) {
      const pod = await admit(name, annotations, options);
      assert.equal((await run(pod)).cpus, '0-15');
      await hasReason(pod, reason, pattern);
      await hasEvents(pod, reason === 'InvalidAnnotation' ? 'CpuAnnotationIgnored' : 'CpusNotPinned');
    }
  });

  it('takes memory from elsewhere for a node that has none, and replaces a CPU that goes offline', async () => {
    writeMachine(node.dir, { memoryless: [1] });
    await node.startAgent(exclusive);
    const pod = await admit('train', { [CPUS]: '2' });
    const record = await run(pod);
    assert.deepEqual([record.cpus, record.mems], ['4,12', '0']);
    await hasEvents(pod, 'CpusPinned');
    writeMachine(node.dir, { memoryless: [1], offline: [4, 12] });
    node.api.annotate(pod, { next: 'pass' });
    await has(record, '5,13');
    await hasEvents(pod, 'CpusPinned', 'CpusRevoked', 'CpusPinned');
  });

  it('leaves a pinned container the NUMA nodes that are only memory, as a GPU may be', async () => {
    writeTree(node.tree.sysRoot, {
      'devices/system/node/node2/cpulist': '\n',
      'devices/system/node/node2/meminfo': 'Node 2 MemTotal:  1024 kB\n',
    });
    await node.startAgent(exclusive);
    const record = await run(await admit('train', { [CPUS]: '2' }));
    assert.deepEqual([record.cpus, record.mems], ['4,12', '1-2']);
  });

  it('records an Event for CPUs that a pod lost before the API server had shown it', async () => {
    await node.startAgent(exclusive);
    const pod = await admit('train', { [CPUS]: '2' });
    const record = await run(pod);
    await hasEvents(pod, 'CpusPinned');
    await node.agent.stop();

    const unseen = sinon.stub(PodCache.prototype, 'cached').returns(new Map());
    const problem = sinon.stub(PodCache.prototype, 'problem').get(() => 'no answer yet');
    scratch.defer(() => sinon.restore());
    node.agent = await node.launch({ ...exclusive, reservedCpus: CpuSet.parse('0,4,12') });
    await node.agent.launched;
    unseen.restore();
    problem.restore();
    node.api.annotate(pod, { next: 'pass' });
    await has(record, '5,13');
    await hasEvents(pod, 'CpusPinned', 'CpusRevoked', 'CpusPinned');
  });

  it('records an Event for the CPUs that an edit gave a pod while the agent was down', async () => {
    await node.startAgent(exclusive);
    const pod = await admit('train', { [CPUS]: '2' });
    await hasEvents(pod, 'CpusPinned');
    await node.agent.stop();
    node.api.annotate(pod, { [CPUS]: '4' });
    await node.startAgent(exclusive);
    await hasEvents(pod, 'CpusPinned', 'CpusPinned');
  });

  it('is not delayed by containers that were created and never started', async () => {
    await node.startAgent(exclusive);
    const bystander = await plain('web');
    await create(await admit('abandoned', {}, { limits: {} }));
    // A container that was just created is expected to start within 3 s.
    const now = performance.now.bind(performance);
    const later = sinon.stub(performance, 'now').callsFake(() => now() + 3000);
    scratch.defer(() => later.restore());
    const pod = await admit('train', { [CPUS]: '2' });
    const created = await create(pod);
    await hasReason(pod, 'Pinned');
    // kubelet stops a pod's sandbox before it calls the pod failed.
    created.sandboxStopped = true;
    node.api.update(pod, (stored) => (stored.status = { phase: 'Failed' }));
    await has(bystander, '0-15');
  });

  it('neither starts a pod nor calls it pinned before it has seen the other containers', async () => {
    const bystander = node.tree.container(node.runtime, await admit('web', {}, { limits: {} }), 'main');
    apply(bystander, { cpusetCpus: '0-15', cpusetMems: '0-1' });
    const nriSocket = join(node.dir, 'mute.sock');
    const mute = createServer().listen(nriSocket);
    const dialled = once(mute, 'connection');
    scratch.defer(() => void mute.close());
    node.agent = await node.launch({ ...exclusive, nriSocket });
    const [socket] = await dialled;
    scratch.defer(() => void socket.destroy());
    await node.kubelet.waitForResources(CORE, MEMORY);

    const pod = await admit('train', { [CPUS]: '2' });
    const atStart = node.kubelet.start(pod).then(() => bystander.cpus);
    await hasReason(pod, 'Applying', /connecting to NRI/);
    mute.close();
    socket.destroy();
    assert.equal(await atStart, '0-3,5-11,13-15');
    await hasReason(pod, 'Pinned');
  });

  it('undoes a write straight to cgroupfs, and counts it', async () => {
    const intervals = sinon.spy(globalThis, 'setInterval');
    await node.startAgent(exclusive).finally(() => intervals.restore());
    const pod = await admit('train', { [CPUS]: '2' });
    const record = await run(pod);
    await hasReason(pod, 'Pinned');
    apply(record, { cpusetCpus: '0-15' });
    for (const [tick, periodMs] of intervals.args) if (periodMs === 60_000) tick();
    await has(record, '4,12');
    assert.equal(sampleValue(await node.metrics(), 'ration_cpu_repairs_total'), 1);
  });

  it('does not call a pin applied while the runtime refuses to move a container, and names that only in its own namespace', async () => {
    await node.startAgent({ ...exclusive, nriSocket: undefined });
    const ledger = await admit('ledger', {}, { limits: {}, namespace: 'bank' });
    const bystander = node.tree.container(node.runtime, ledger, 'main');
    apply(bystander, { cpusetCpus: '0-15', cpusetMems: '0-1' });
    node.runtime.refuseUpdates = 'runc is busy with bank/ledger';
    const insider = await admit('audit', { [CPUS]: '2' }, { namespace: 'bank' });
    const outsider = await admit('train', { [CPUS]: '2' });
    await Promise.all([insider, outsider].map((pod) => node.kubelet.start(pod)));

    await hasReason(insider, 'NotApplied', /"main" of bank\/ledger is not on its CPUs: .*runc is busy/);
    assert.equal(sampleValue(await node.metrics(), 'ration_cpu_container_stray', { pod: 'ledger' }), 1);
    const events = () => JSON.stringify(node.api.events(outsider));
    await eventually(() => assert.match(events(), /NotApplied: a container of another namespace/));
    assert.doesNotMatch(events(), /bank|ledger/);
    const [{ namespace, pod, problem }] = (await node.status()).cpus.exclusive.strays;
    await hasEvents(ledger, 'CpusNotSet');
    assert.deepEqual([namespace, pod, /runc is busy/.test(problem)], ['bank', 'ledger', true]);

    node.runtime.refuseUpdates = undefined;
    await hasReason(insider, 'Pinned');
    await hasReason(outsider, 'Pinned');
    assert.equal(bystander.cpus, '0-3,6-11,14-15');
  });

  const isFailing = (value) =>
    eventually(async () =>
      assert.equal(
        sampleValue(await node.metrics(), 'ration_gpu_state_write_failing', { file: 'cpus.json' }),
        value,
      ),
    );

  it('starts no pod on CPUs that it could not save, says so for each step of the write, and tries again', async () => {
    await node.startAgent(exclusive);
    const pod = await admit('train', {});
    const calls = ['open', 'writeFile', 'sync', 'rename'];
    for (const [round, [call, code]] of calls
      .flatMap((call) => DISK_ERRORS.map((code) => [call, code]))
      .entries()) {
      const mend = failCall(scratch, call, /\.cpus\.json\.tmp$/, code);
      const why = new RegExp(`cannot save .*cpus\\.json: ${code}: ${call}`);
      node.api.annotate(pod, { [CPUS]: String(1 + (round % 2)) });
      await hasReason(pod, 'WriteFailed', why);
      if (round === 0) await assert.rejects(run(pod), /WriteFailed: cannot save/);
      await node.readiness(why);
      await isFailing(1);
      assert.match(
        (await node.eventsOf('node', ...Array(round + 1).fill('GpuStateWriteFailed')))[round],
        why,
      );
      mend();
      // The first time, only its own timer makes it try again.
      if (round > 0) node.api.annotate(pod, { next: String(round) });
      await hasReason(pod, 'Pinned');
      await isFailing(0);
    }
    await hasEvents(pod, ...Array(12).fill(['CpusNotPinned', 'CpusPinned']).flat());
    assert.equal((await run(pod)).cpus, '4,12');
  });

  it('gives no container a CPU that has gone offline while the state cannot be saved', async () => {
    await node.startAgent(exclusive);
    failCall(scratch, 'open', /\.cpus\.json\.tmp$/, 'ENOSPC');
    writeMachine(node.dir, { offline: [15] });
    await admit('any', {});
    await isFailing(1);
    assert.equal((await plain('web')).cpus, '0-14');
  });

  it('writes a deleted state again, and says so while it cannot', async () => {
    await node.startAgent(exclusive);
    const pod = await admit('train', { [CPUS]: '2' });
    await hasReason(pod, 'Pinned');
    const path = cpuStatePath(node.stateDir);
    const saved = readFileSync(path, 'utf8');
    const mend = failCall(scratch, 'open', /\.cpus\.json\.tmp$/, 'EROFS');
    for (const file of [path, `${path}.lock`]) rmSync(file);
    node.api.annotate(pod, { next: 'pass' });
    await isFailing(1);
    await hasReason(pod, 'Pinned');
    mend();
    await isFailing(0);
    assert.equal(readFileSync(path, 'utf8'), saved);
    await assert.rejects(lift(), { code: 'locked' });
  });

  it('is not called lifted while a cpuset stays, with or without the state', async () => {
    await node.startAgent(exclusive);
    const record = await run(await admit('train', { [CPUS]: '2' }));
    await node.agent.stop();
    const { updates } = node.runtime;
    node.runtime.updates = [];
    await assert.rejects(lift(), /cannot give all CPUs back to shop\/train main: it has only CPUs 4,12$/);
    node.runtime.updates = updates;

    const path = cpuStatePath(node.stateDir);
    rmSync(path);
    await assert.rejects(
      lift(),
      /is missing, and containers are confined: shop\/train main: .* make that file/,
    );
    assert.equal(record.cpus, '4,12');
    kubeletPolicy('none');
    node.runtime.stop();
    await assert.rejects(lift(), { code: 'unavailable' });
    await node.runtime.start();
    writeFileSync(path, '');
    assert.deepEqual([await lift(), await lift(), record.cpus], [1, 0, '0-15']);
  });

  it('gives each container the very CPUs that it had before a lift', async () => {
    await node.startAgent(exclusive);
    const first = await admit('first', { [CPUS]: '2' });
    await hasReason(first, 'Pinned');
    const records = [await run(await admit('second', { [CPUS]: '2' })), await plain('web')];
    node.api.annotate(first, { [CPUS]: null });
    const cpusets = () => records.map(({ cpus, mems }) => `${cpus} ${mems}`);
    const before = ['5,13 1', '0-4,6-12,14-15 0-1'];
    await eventually(() => assert.deepEqual(cpusets(), before));
    await node.agent.stop();
    await lift();
    assert.deepEqual(cpusets(), ['0-15 0-1', '0-15 0-1']);
    await node.startAgent(exclusive);
    await eventually(() => assert.deepEqual(cpusets(), before));
  });

  it('shows in a metric whether NRI is in use', async () => {
    await node.startAgent(exclusive);
    const connected = (value) =>
      eventually(async () =>
        assert.equal(sampleValue(await node.metrics(), 'ration_cpu_nri_connected'), value),
      );
    await connected(1);
    nri.stop();
    await connected(0);
  });

  it("drops its pins when kubelet's policy turns static, and does not start beside it", async () => {
    await node.startAgent(exclusive);
    const pod = await admit('train', { [CPUS]: '2' });
    await hasReason(pod, 'Pinned');
    kubeletPolicy('static');
    assert.equal((await run(pod)).cpus, '0-15');
    await hasReason(pod, 'KubeletStatic');
    await node.readiness(/policy is static/);
    await node.agent.stop();
    await assert.rejects(
      failedStart(exclusive),
      /policy is static.*cpu_manager_state.*cpuManagerPolicy to none/,
    );
  });

  it('offers its GPUs and says why it pins nothing, beside a static policy under a root that it has found', async () => {
    writeTree(node.dir, { 'var/lib/k0s/kubelet/cpu_manager_state': '{"policyName":"static"}' });
    node.agent = await node.launch({
      ...exclusive,
      kubeletRoot: undefined,
      devicePluginDir: node.kubelet.folder,
    });
    await node.kubelet.waitForResources(CORE, MEMORY);
    await node.readiness(/policy is static/);
  });

  it('does not start without a reserved CPU that exists', () =>
    assert.rejects(
      failedStart({ ...exclusive, reservedCpus: CpuSet.parse('64') }),
      /is 64, and pods may use CPUs 0-15/,
    ));

  it("does not start on another policy's state or a corrupt one, until that is lifted", async () => {
    await node.startAgent(exclusive);
    const record = await run(await admit('train', { [CPUS]: '2' }));
    const path = cpuStatePath(node.stateDir);
    await assert.rejects(lift(), { code: 'locked' });
    await node.agent.stop();

    const remedy = (why) => new RegExp(`${path} ${why}.* Drain the node and delete the file`);
    await assert.rejects(failedStart({}), remedy('was saved under the CPU policy "exclusive", not "off"'));
    const damaged = readFileSync(path, 'utf8').replace('4,12', '5,12');
    writeFileSync(path, damaged);
    await assert.rejects(failedStart(exclusive), remedy('is corrupt: the checksum does not match'));
    assert.equal(readFileSync(path, 'utf8'), damaged);

    node.runtime.refuseUpdates = 'runc is busy';
    await assert.rejects(lift(), /shop\/train main: .*runc is busy/);
    node.runtime.refuseUpdates = undefined;
    assert.equal(await lift(), 1);
    assert.deepEqual([record.cpus, record.mems], ['0-15', '0-1']);
    await node.startAgent();
  });

  it('records an Event that the policy is off, and saves and changes nothing', async () => {
    await node.startAgent({ nriSocket: nri.socketPath });
    const pod = await admit('train', { [CPUS]: '2' });
    await node.kubelet.start(pod);
    await hasEvents(pod, 'CpusNotPinned');
    const labels = { pod: 'train', state: 'unsupported', reason: 'PolicyOff' };
    assert.equal(sampleValue(await node.metrics(), 'ration_cpu_pin_state', labels), 1);
    assert.deepEqual([existsSync(cpuStatePath(node.stateDir)), nri.socket], [false, undefined]);
  });
});

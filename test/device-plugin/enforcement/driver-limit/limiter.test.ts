import assert from 'node:assert/strict';
import { appendFileSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { checkDriverLimit } from '../../../../cli/doctor/driver-limit.ts';
import { renderGpuStatus } from '../../../../cli/gpu-table.ts';
import { Cgroups } from '../../../../shared/cgroup/index.ts';
import { eventually } from '../../../eventually.ts';
import { attempt } from '../../../lab/command.ts';
import { samples, sampleValue } from '../../../samples.ts';
import { useScratch } from '../../../scratch.ts';
import { DISK_ERRORS, failCall } from '../../../fakes/failing-writes.ts';
import { NodeTree } from '../../../fakes/node-tree.ts';
import { gpu, MIB } from '../../gpu-pod.ts';
import { useSimulatedNode } from '../../simulated-node.ts';

const ON = { driverMemoryLimit: true, sampleMs: 50 };
const UNLIMITED = 2n ** 64n - 1n;

function useLimitedNode(driverVersion) {
  const node = useSimulatedNode('2x16Gi', { driverVersion });
  const ledger = () => join(node.driver.root, `usr/lib64/libnvidia-fake-ledger.so.${driverVersion}`);
  const inodeOf = ({ cgroupsPath }) => statSync(node.tree.ioDir(cgroupsPath)).ino;
  beforeEach(() => node.setControllers({ cgroupsPath: '/' }, 'misc'));
  return Object.assign(node, {
    setControllers: ({ cgroupsPath }, more) =>
      writeFileSync(join(node.tree.ioDir(cgroupsPath), 'cgroup.controllers'), `cpuset io ${more}\n`),

    /** Does what a runtime does up to the first instruction. `runHooks()` gives how the only hook ended. */
    async createContainer(pod, options) {
      const { hooks } = await node.kubelet.start(pod, 'main', options);
      const container = Object.assign(node.tree.container(node.runtime, pod, 'main'), { state: 'created' });
      node.setControllers(container, 'misc');
      async function runHooks({ timeoutMs = 20_000, state = JSON.stringify({ id: container.id }) } = {}) {
        assert.deepEqual(
          hooks.map(({ hookName }) => hookName),
          ['createRuntime'],
        );
        const { status, stderr } = await attempt([...hooks[0].args, String(timeoutMs)], { input: state });
        if (status === 0) container.state = 'running';
        return { status, stderr };
      }
      return Object.assign(container, { runHooks });
    },

    async run(pod) {
      const container = await node.createContainer(pod);
      assert.deepEqual(await container.runHooks(), { status: 0, stderr: '' });
      return container;
    },

    /** What the fake driver holds for a container's cgroup: `[minor, MiB]`, or undefined. */
    limitOf(container) {
      const lines = readFileSync(ledger(), 'utf8').matchAll(/^limit (\d+) (\d+) (\d+)$/gm);
      const last = [...lines].findLast(([, , inode]) => Number(inode) === inodeOf(container));
      return last && [Number(last[1]), last[3] / MIB];
    },
    plantLimit: (cgroup, bytes, minor = 0) =>
      appendFileSync(ledger(), `limit ${minor} ${inodeOf(cgroup)} ${bytes}\n`),

    limitStates: (...expected) =>
      eventually(async () => {
        const found = samples(await node.metrics(), 'ration_gpu_container_driver_limit_state');
        assert.deepEqual(
          found.map(({ labels }) => `${labels.state} ${labels.reason}`),
          expected,
        );
      }),

    async doctor(wanted = false) {
      const cgroups = await Cgroups.discover({ procRoot: node.tree.procRoot });
      const facts = { wanted, stateDir: node.stateDir, inventory: { driverVersion }, cgroups };
      const { status, detail, fix = '' } = await checkDriverLimit(facts);
      return `${status}: ${detail} => ${fix}`;
    },

    /** The container starts with no limit, and its Event, the metric, the status and the doctor say why. */
    async expectNotApplied(state, why) {
      const pod = await node.admit('tenant', gpu(30, 8));
      const container = await node.run(pod);
      await node.limitStates(state);
      assert.match((await node.eventsOf(pod, 'GpuShareGranted', 'GpuDriverLimitNotApplied'))[1], why);
      assert.match(renderGpuStatus(await node.status()), why);
      assert.match(await node.doctor(), new RegExp(`^failed: .*${why.source}`));
      await node.ready();
      return container;
    },
  });
}

describe("the driver's own memory limit", () => {
  const node = useLimitedNode('615.71.09');
  const scratch = useScratch();

  it('is set for each start of a container with a share, before it runs, and on its own GPU', async () => {
    assert.match(await node.doctor(true), /^ok: driver 615\S+ on cgroup v2; no agent runs/);
    await node.startAgent(ON);
    assert.equal(node.limitOf(await node.run(await node.admit('whole', gpu(100)))), undefined);
    const pod = await node.admit('tenant', gpu(30, 8));
    for (let start = 0; start < 2; start++) {
      const container = await node.run(pod);
      assert.deepEqual(node.limitOf(container), [1, 2048]);
      await node.limitStates('applied Applied');
      assert.match(await node.doctor(), /^ok: the driver caps 1 of 1 /);
      container.state = 'exited';
      await node.limitStates();
    }
    assert.match((await node.eventsOf(pod, 'GpuShareGranted', 'GpuDriverLimitApplied'))[1], /at 2048 MiB$/);
  });

  it('is set late on a container that ran before the flag, again when something lifts it, and in time for a restart', async () => {
    await node.startAgent();
    const pod = await node.admit('tenant', gpu(30, 8));
    const { container } = await node.hold(pod, 100);
    node.setControllers(container, 'misc');
    assert.match(await node.doctor(), /^ok: --driver-memory-limit is off/);
    assert.match(await node.doctor(true), /^failed: the agent runs without --driver-memory-limit/);
    assert.equal(node.limitOf(container), undefined);

    await node.agent.stop();
    await node.startAgent(ON);
    await node.limitStates('applied AppliedLate');
    assert.match(await node.doctor(), /^warning: shop\/tenant main: .*only since after it started/);
    node.plantLimit(container, UNLIMITED);
    await eventually(() => assert.deepEqual(node.limitOf(container), [0, 2048]));

    container.state = 'exited';
    assert.deepEqual(node.limitOf(await node.run(pod)), [0, 2048]);
    await node.limitStates('applied Applied');
  });

  it("does not take the limit that a former cgroup has left on a pod's for the container's own", async () => {
    await node.startAgent(ON);
    const container = await node.createContainer(await node.admit('tenant', gpu(30, 8)));
    node.plantLimit({ cgroupsPath: dirname(container.cgroupsPath) }, 2048 * MIB);
    await container.runHooks();
    assert.deepEqual(node.limitOf(container), [0, 2048]);
  });

  it("frees whole GPUs of the limits that former cgroups have left on the container's and above it", async () => {
    await node.startAgent(ON);
    const pod = await node.admit('whole', gpu(200));
    for (const [minor, pathOf] of [
      [0, String],
      [1, dirname],
    ]) {
      const container = await node.createContainer(pod);
      node.plantLimit({ cgroupsPath: pathOf(container.cgroupsPath) }, 2048 * MIB, minor);
      assert.deepEqual(await container.runHooks(), { status: 0, stderr: '' });
      assert.deepEqual(node.limitOf(container), [minor, Number(UNLIMITED) / MIB]);
      container.state = 'exited';
    }
    await node.limitStates();
  });

  it('is not called applied on a cgroup that the driver would not charge, and is set once it would', async () => {
    await node.startAgent(ON);
    const container = await node.createContainer(await node.admit('tenant', gpu(30, 8)));
    node.setControllers(container, '');
    assert.equal((await container.runHooks()).status, 0);
    await node.limitStates('unsupported NoController');
    for (const [ofRoot, own, why] of [
      ['misc', '', /lacks the misc controller; add \+misc to cgroup\.subtree_control/],
      ['', '', /neither the dmem nor the misc/],
      ['misc dmem', 'misc', /lacks the dmem controller/],
    ]) {
      node.setControllers({ cgroupsPath: '/' }, ofRoot);
      node.setControllers(container, own);
      await eventually(async () => assert.match(await node.doctor(), why));
    }
    assert.equal(node.limitOf(container), undefined);
    node.setControllers(container, 'misc dmem');
    await node.limitStates('applied AppliedLate');
  });

  it('holds a container back while the agent is down, until one with or without the flag is back', async () => {
    await node.startAgent(ON);
    const pod = await node.admit('tenant', gpu(30, 8));
    await node.granted('tenant');
    for (const [options, limit] of [
      [ON, [0, 2048]],
      [{}, undefined],
    ]) {
      await node.agent.stop();
      const container = await node.createContainer(pod, { preStart: false });
      const waiting = container.runHooks();
      await node.startAgent(options);
      assert.equal((await waiting).status, 0);
      assert.deepEqual(node.limitOf(container), limit);
      container.state = 'exited';
    }
  });

  it('lets a share start when its wait is over, and whole GPUs at once, and catches up with a Warning', async () => {
    await node.startAgent(ON);
    const [whole, pod] = [await node.admit('whole', gpu(100)), await node.admit('tenant', gpu(30, 8))];
    await node.granted('whole', 'tenant');
    await node.agent.stop();
    const containers = [];
    // A hook that waited for an hour would outlast the test.
    for (const [each, timeoutMs] of [
      [whole, 3_600_000],
      [pod, 100],
    ]) {
      containers.push(await node.createContainer(each, { preStart: false }));
      assert.deepEqual(await containers.at(-1).runHooks({ timeoutMs }), { status: 0, stderr: '' });
    }
    node.plantLimit(containers[0], 2048 * MIB);
    await node.startAgent(ON);
    const [, warning] = await node.eventsOf(
      pod,
      'GpuShareGranted',
      'GpuDriverLimitNotApplied',
      'GpuDriverLimitApplied',
    );
    assert.match(warning, /has run without the driver's cap/);
    assert.deepEqual(containers.map(node.limitOf), [
      [0, Number(UNLIMITED) / MIB],
      [1, 2048],
    ]);
  });

  it('says when whole GPUs cannot be freed of a former limit, and frees them once it can', async () => {
    await node.startAgent(ON);
    const pod = await node.admit('whole', gpu(100));
    const container = await node.createContainer(pod);
    node.plantLimit(container, 2048 * MIB);
    node.driver.setFault('denied');
    assert.equal((await container.runHooks()).status, 0);
    await node.limitStates('pending NotCleared');
    assert.match(
      (await node.eventsOf(pod, 'GpuShareGranted', 'GpuDriverLimitNotApplied'))[1],
      /earlier container's/,
    );
    node.driver.setFault();
    await node.limitStates();
    assert.deepEqual(node.limitOf(container), [0, Number(UNLIMITED) / MIB]);
  });

  it('makes a deleted socket again, and says so while it cannot', async () => {
    await node.startAgent(ON);
    const isFailing = (value) =>
      eventually(async () => {
        const labels = { file: 'driver-limit/hook.sock' };
        assert.equal(sampleValue(await node.metrics(), 'ration_gpu_state_write_failing', labels), value);
      });
    for (const [round, code] of DISK_ERRORS.entries()) {
      const mend = failCall(scratch, 'mkdir', /driver-limit$/, code);
      rmSync(join(node.stateDir, 'gpu/driver-limit'), { recursive: true });
      const why = new RegExp(`cannot make .*hook\\.sock: ${code}`);
      await node.readiness(why);
      await isFailing(1);
      assert.match(
        (await node.eventsOf('node', ...Array(round + 1).fill('GpuStateWriteFailed')))[round],
        why,
      );
      mend();
      await isFailing(0);
    }
    await node.ready();
    await node.run(await node.admit('tenant', gpu(30, 8)));
    await node.limitStates('applied Applied');
  });

  it('holds a container back while NVML hangs, and leaves a running one applied', async () => {
    await node.startAgent({ ...ON, nvmlTimeoutMs: 1000 });
    await node.run(await node.admit('first', gpu(30, 8)));
    const container = await node.createContainer(await node.admit('second', gpu(30, 4)));
    node.driver.setFault('hang');
    const waiting = container.runHooks();
    await node.limitStates('applied Applied', 'pending NoDriver');
    assert.equal(container.state, 'created');
    node.driver.setFault();
    assert.equal((await waiting).status, 0);
    assert.deepEqual(node.limitOf(container), [0, 1024]);
  });

  it('reads a state of 4 MiB, and limits a container late whose state is larger or unreadable', async () => {
    await node.startAgent(ON);
    const pod = await node.admit('tenant', gpu(30, 8));
    for (const [stateOf, reason] of [
      [(id) => JSON.stringify({ id }).padEnd(4 * MIB), 'Applied'],
      [(id) => JSON.stringify({ id }).padEnd(40 * MIB), 'AppliedLate'],
      [() => '{"secret', 'AppliedLate'],
    ]) {
      const container = await node.createContainer(pod);
      const ended = await container.runHooks({ timeoutMs: 3_600_000, state: stateOf(container.id) });
      assert.deepEqual(ended, { status: 0, stderr: '' });
      await node.limitStates(`applied ${reason}`);
      container.state = 'exited';
      await node.limitStates();
    }
  });

  for (const [what, fault, why] of [
    ['the call fails', 'denied', /Insufficient Permissions \(4\); run the agent as root/],
    [
      'it does not read back',
      'forgetful',
      /took a limit of 2147483648 bytes, but reads back 18446744073709551615/,
    ],
  ]) {
    it(`is reported when ${what}, and set once it can be`, async () => {
      await node.startAgent(ON);
      node.driver.setFault(fault);
      const container = await node.expectNotApplied('pending CallFailed', why);
      node.driver.setFault();
      await node.limitStates('applied AppliedLate');
      assert.deepEqual(node.limitOf(container), [0, 2048]);
    });
  }

  it('is reported for a running container whose GPU has gone into MIG mode', async () => {
    await node.startAgent(ON);
    const pod = await node.admit('tenant', gpu(30, 8));
    await node.run(pod);
    node.driver.setFault('mig 0');
    await eventually(() => {
      const events = node.api.events(pod);
      assert.match(events.map(({ message }) => message).join('\n'), /does not cap .*GpuLeftOut: .*MIG mode/);
    });
  });

  it('is reported for a container that has no cgroup', async () => {
    await node.startAgent(ON);
    const container = await node.createContainer(await node.admit('tenant', gpu(30, 8)));
    rmSync(node.tree.ioDir(container.cgroupsPath), { recursive: true });
    assert.equal((await container.runHooks()).status, 0);
    await node.limitStates('pending NoCgroup');
  });

  for (const mode of ['v1', 'hybrid']) {
    it(`is unsupported where cgroups are ${mode}`, async () => {
      node.tree = Object.assign(new NodeTree(join(node.dir, mode), { mode }), {
        kubeletRoot: node.tree.kubeletRoot,
      });
      assert.match(await node.doctor(true), /^failed: containers are not on cgroup v2 => boot the node/);
      await node.startAgent(ON);
      await node.expectNotApplied('unsupported CgroupV1', /containers are not on cgroup v2/);
    });
  }

  it('is unsupported where the cgroups are mounted read-only', async () => {
    const { path } = node.tree.trees[0];
    node.tree.unmount(path);
    appendFileSync(
      join(node.tree.procRoot, 'self/mountinfo'),
      `99 1 0:30 / ${path} ro,nosuid - cgroup2 none rw\n`,
    );
    await node.startAgent(ON);
    await node.expectNotApplied('unsupported ReadOnlyCgroups', /cgroup is mounted read-only/);
  });
});

describe("the driver's own memory limit, before driver 615", () => {
  const node = useLimitedNode('580.178.04');

  it('is unsupported', async () => {
    assert.match(await node.doctor(true), /^failed: driver 580\S+ has no memory limits => upgrade it to 615/);
    await node.startAgent(ON);
    await node.expectNotApplied('unsupported OldDriver', /driver 580\.178\.04 has no memory limits/);
  });
});

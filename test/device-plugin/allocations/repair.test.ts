import assert from 'node:assert/strict';
import {
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readFileSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { runningClock } from '../../fakes/running-clock.ts';
import { sampleValue } from '../../samples.ts';
import { useScratch } from '../../scratch.ts';
import { useEnforcedNode } from '../enforcement/enforced-node.ts';
import { gpu, MIB } from '../gpu-pod.ts';

const LIMIT = 'kube-ration.io/gpu-core-limit';

describe("an allocation's files", () => {
  const node = useEnforcedNode();

  /** Starts a pod with a share, and gives the paths of its files. */
  async function started(options, annotations) {
    await node.enforce(options);
    const pod = await node.admit('one', gpu(30, 8), { annotations });
    const mounts = await node.confined(pod);
    const folder = mounts.get('/etc/kube-ration').hostPath;
    const files = {
      folder,
      limits: join(folder, 'limits'),
      spec: join(node.cdiDir, node.specs()[0]),
      usage: mounts.get('/etc/kube-ration/ledger').hostPath,
      page: mounts.get('/etc/kube-ration/page').hostPath,
      state: join(node.stateDir, 'gpu/placements.json'),
      mountPoint: join(folder, 'page'),
      standIn: mounts.get('/usr/lib64/libnvidia-ml.so.1').hostPath,
    };
    return { pod, files, limits: mounts.limits };
  }

  const edit = (from, to) => (path) => {
    const text = readFileSync(path, 'utf8');
    assert.ok(text.includes(from));
    writeFileSync(path, text.replace(from, to));
  };
  const remove = (path) => rmSync(path, { recursive: true });
  const empty = (path) => writeFileSync(path, '');
  const DAMAGE = [
    ['a deleted limits file', 'limits', remove],
    ['an emptied limits file', 'limits', empty],
    ['a limits file that was edited to the same size', 'limits', edit('core 30', 'core 99')],
    ['a deleted folder for limits', 'folder', remove],
    ['an emptied spec', 'spec', empty],
    ['a deleted spec', 'spec', remove],
    ['an edited spec', 'spec', edit('"ro"', '"rw"')],
    ['a deleted usage file', 'usage', remove],
    ['a deleted page', 'page', remove],
    ['a deleted mount point', 'mountPoint', remove],
    ['a deleted stand-in', 'standIn', remove],
  ];
  const contents = ({ folder, ...files }) => [
    existsSync(folder),
    ...Object.values(files).map((path) => readFileSync(path, 'latin1')),
  ];

  it('are repaired before its container starts again', async () => {
    const { pod, files } = await started();
    const before = contents(files);
    for (const [what, file, damage] of DAMAGE) {
      damage(files[file]);
      await node.kubelet.start(pod);
      assert.deepEqual(contents(files), before, what);
    }
    await node.eventsOf(pod, 'GpuShareGranted');
  });

  it('are repaired while its container runs', async () => {
    const { files } = await started({ resyncMs: 20 });
    const before = contents(files);
    for (const [what, file, damage] of DAMAGE) {
      damage(files[file]);
      await eventually(() => assert.deepEqual(contents(files), before, what));
    }
  });

  it('are all written again when the state folder is emptied, and a new pod starts', async () => {
    const { files } = await started({ resyncMs: 20 });
    const before = contents(files);
    await eventually(() => remove(join(node.stateDir, 'gpu')));
    await eventually(() => assert.deepEqual(contents(files), before));
    assert.equal((await node.confined(await node.admit('two', gpu(20, 4)))).limits().core, '20');
  });

  it('go to a waiting agent that takes the lock of an emptied state folder', async () => {
    const { pod } = await started();
    const [old, next] = [node.agent, await node.launch({ sampleMs: 50 })];
    const logged = (pattern) =>
      eventually(() => assert.ok(next.log.lines.some(({ msg }) => pattern.test(msg))));
    await logged(/waiting for another GPU agent/);
    const lock = join(node.stateDir, 'gpu/placements.json.lock');
    remove(lock);
    await eventually(() => assert.ok(existsSync(lock)));
    await node.admit('two', gpu(20, 4));
    await eventually(() => assert.equal(old.signal.reason?.code, 'locked'));
    await old.stop();
    await next.launched;
    node.agent = next;
    await node.granted(pod.metadata.name, 'two');
  });

  it('are repaired by the next agent', async () => {
    const { files } = await started();
    const before = contents(files);
    await node.agent.stop();
    remove(files.limits);
    empty(files.spec);
    await node.enforce();
    assert.deepEqual(contents(files), before);
  });

  it('make its pod pending, in the status, the metrics and an Event, while they cannot be written', async () => {
    const { pod, files, limits } = await started();
    const neighbour = await node.admit('two', gpu(20, 4));
    // Limits are written under this name first, and a folder there stops even root.
    const obstacle = join(files.folder, '.limits');
    mkdirSync(obstacle);
    node.api.annotate(pod, { [LIMIT]: '70' });

    const [, message] = await node.eventsOf(pod, 'GpuShareGranted', 'GpuShareRefused');
    assert.match(message, /^WriteFailed: cannot write a container's limits: EISDIR/);
    await node.granted('two');
    const labels = { pod: 'one', state: 'pending', reason: 'WriteFailed' };
    assert.equal(sampleValue(await node.metrics(), 'ration_gpu_share_state', labels), 1);
    await assert.rejects(node.kubelet.start(pod), /WriteFailed/);
    await node.kubelet.start(neighbour);

    rmdirSync(obstacle);
    await node.eventsOf(pod, 'GpuShareGranted', 'GpuShareRefused', 'GpuShareGranted');
    assert.equal(limits()['core-limit'], '70');
  });

  it('make its pod pending while the CDI folder cannot be read', async () => {
    const { pod } = await started({ resyncMs: 20 });
    await eventually(() => (remove(node.cdiDir), writeFileSync(node.cdiDir, '')));
    await node.eventsOf(pod, 'GpuShareGranted', 'GpuShareRefused');
    await node.granted();
    remove(node.cdiDir);
    await node.granted('one');
  });

  it('are there under the new id as soon as kubelet has allocated its container again', async () => {
    const { pod } = await started();
    for (let round = 0; round < 5; round++) {
      await node.kubelet.admit(pod);
      assert.equal((await node.kubelet.start(pod)).env.RATION_GPU_CORE, '30');
    }
  });

  it("do not count a running container's memory twice when its usage file is made again", async () => {
    const { pod, files, limits } = await started({ resyncMs: 20 });
    const charged = Buffer.alloc(32);
    charged.writeBigUInt64LE(BigInt(1000 * MIB), 24);
    writeFileSync(files.usage, charged);
    await node.hold(pod, 1500);
    await eventually(() => assert.equal(limits()['unseen-bytes'], String(500 * MIB)));

    // An open file keeps its inode, as the container's mount does.
    const mounted = openSync(files.usage);
    remove(files.usage);
    await eventually(() => assert.ok(existsSync(files.usage)));
    // A neighbour's figure shows that the watchdog has polled since.
    const neighbour = await node.admit('two', gpu(20, 4));
    const theirs = await node.confined(neighbour);
    await node.hold(neighbour, 100);
    await eventually(() => assert.equal(theirs.limits()['unseen-bytes'], String(100 * MIB)));
    closeSync(mounted);
    assert.equal(limits()['unseen-bytes'], '0');
  });

  it('have the core limit from the first write on', async () => {
    const { limits } = await started({}, { [LIMIT]: '70' });
    assert.equal(limits()['core-limit'], '70');
  });
});

describe("an allocation's room", () => {
  const node = useEnforcedNode();
  const reasonOf = async (name) => (await node.status()).shares.find(({ pod }) => pod === name)?.reason;

  /** A pod with both GPUs, whose container the runtime has in this state. */
  async function fillNode(state, metadata) {
    await node.enforce();
    const pod = await node.admit('first', gpu(200), { metadata });
    await node.kubelet.start(pod);
    return { pod, container: node.runtime.add(pod, 'main', { state }) };
  }

  for (const [until, change] of [
    ['it has exited', { state: 'exited' }],
    ['its sandbox has stopped', { sandboxStopped: true }],
  ]) {
    it(`is held by a force-deleted pod's created container until ${until}`, async () => {
      const { pod, container } = await fillNode('created');
      node.api.remove(pod);
      node.kubelet.remove(pod);
      await node.admit('next', gpu(50, 8));
      await eventually(async () => assert.equal(await reasonOf('next'), 'NoRoom'));
      Object.assign(container, change);
      await node.granted('next');
    });
  }

  it('is held by a live pod that kubelet has forgotten, which is told', async () => {
    const { pod } = await fillNode('exited');
    node.kubelet.remove(pod);
    await node.admit('next', gpu(50, 8));
    const [, message] = await node.eventsOf(pod, 'GpuShareGranted', 'GpuAllocationLost');
    assert.match(message, /kubelet has lost its record of the GPU of container "main".*delete the pod/);
    assert.equal(await reasonOf('first'), 'AllocationLost');
    await eventually(async () => assert.equal(await reasonOf('next'), 'NoRoom'));

    node.api.remove(pod);
    await node.granted('next');
  });

  it('is held by a static pod whose mirror is deleted, between two runs of its container', async () => {
    const { pod, container } = await fillNode('exited', {
      annotations: { 'kubernetes.io/config.source': 'file' },
    });
    node.api.remove(pod);
    // An agent is ready only after a pass, which has then seen the deletion.
    await node.agent.stop();
    await node.enforce();
    await node.granted('first');
    await node.kubelet.start(pod);

    container.sandboxStopped = true;
    await eventually(async () => assert.deepEqual((await node.status()).shares, []));
  });
});

describe('a watch of pods that has lost its rights', () => {
  const node = useEnforcedNode();
  // Its clock is removed only after the agent has stopped.
  const scratch = useScratch();

  it('makes a share pending and the agent unready, and containers still start', async () => {
    const clock = runningClock(scratch);
    await node.enforce({ sampleMs: 60_000, nvmlTimeoutMs: 600_000 });
    const pod = await node.admit('one', gpu(30, 8));
    await node.admit('whole', gpu(100));
    await node.granted('one', 'whole');
    node.api.failWith = ({ path }) => path.endsWith('/pods') && 403;
    node.api.endWatches();
    node.api.annotate(pod, { [LIMIT]: '70' });
    await node.readiness(/^pods: .*403/m);
    clock.tick(15_000);

    await node.granted('whole');
    const labels = { pod: 'one', state: 'pending', reason: 'Stale' };
    assert.equal(sampleValue(await node.metrics(), 'ration_gpu_share_state', labels), 1);
    const { limits } = await node.confined(pod);
    assert.equal(limits()['core-limit'], '30');

    node.api.failWith = undefined;
    await node.admit('next', gpu(10, 4));
    await node.granted('one', 'whole', 'next');
    assert.equal(limits()['core-limit'], '70');
    await node.eventsOf(pod, 'GpuShareGranted');
  });
});

import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, rmdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { sampleValue } from '../samples.ts';
import { useScratch } from '../scratch.ts';
import { mergeRule } from '../fakes/cgroup-kernel.ts';
import { runningClock } from '../fakes/running-clock.ts';
import { MI, storageNode, WRITE_BPS } from './storage-node.ts';

const LIMITED = { annotations: { [WRITE_BPS]: '10Mi' } };
const TEN = `7:1 wbps=${10 * MI}`;

describe('the sidecar holds a limit', () => {
  const scratch = useScratch();

  it("writes one line on the pod's cgroup on v2, then only what changes", async () => {
    const node = await storageNode(scratch);
    await node.start({ resyncMs: 20 });
    const keys = { 'read-bps': '5Mi', 'write-bps': '10Mi', 'read-iops': '2k', 'write-iops': '500' };
    const annotations = Object.fromEntries(
      Object.entries(keys).map(([key, value]) => [`kube-ration.io/${key}`, value]),
    );
    const pod = node.addPod({ annotations });
    await node.holds(pod, `7:1 rbps=${5 * MI} wbps=${10 * MI} riops=2000 wiops=500`);
    node.api.annotate(pod, {
      [WRITE_BPS]: '20Mi',
      'kube-ration.io/read-iops': null,
      'kube-ration.io/read-bps': 'max',
    });
    await node.holds(pod, `7:1 wbps=${20 * MI} wiops=500`);
    node.api.annotate(pod, { [WRITE_BPS]: null, 'kube-ration.io/write-iops': '0' });
    await node.holds(pod);

    await node.said(pod, 'IoLimitApplied', 'IoLimitApplied', 'IoLimitLifted');
    assert.deepEqual(
      new Set(node.tree.kernel.writes.map(({ path }) => path)),
      new Set([node.ioMaxFile(pod)]),
    );
    assert.deepEqual(
      node.tree.kernel.writes.map(({ line }) => line.split(' ').length - 1),
      [4, 3, 2],
    );
  });

  it("writes every container's cgroup on v1, and each new one without news from the API server", async () => {
    const node = await storageNode(scratch, 'hybrid');
    const sidecar = await node.start();
    const pod = node.addPod(LIMITED);
    const rule = (path) =>
      readFileSync(join(node.tree.ioDir(path), 'blkio.throttle.write_bps_device'), 'utf8');
    const limited = (path) => eventually(() => assert.equal(rule(path), `7:1 ${10 * MI}\n`));
    await limited(pod.container.cgroupsPath);

    rmSync(node.tree.ioDir(pod.container.cgroupsPath), { recursive: true });
    const { cgroupsPath } = node.tree.container(node.runtime, pod, 'main');
    await limited(cgroupsPath);
    node.tree.cgroup(`${cgroupsPath}/container`);
    await limited(`${cgroupsPath}/container`);
    assert.equal(rule(pod.cgroup), '');
    assert.match((await sidecar.report()).status.caveats.join(), /does not limit buffered writes/);
  });

  it("limits a container that runs outside its pod's cgroup, from the same budget, and says so", async () => {
    const node = await storageNode(scratch);
    const sidecar = await node.start();
    const pod = node.addPod(LIMITED);
    const { id } = node.runtime.add(pod, 'main');
    const cgroup = `/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:${id}`;
    node.tree.cgroup(cgroup);
    node.api.update(pod, ({ status }) => {
      status.containerStatuses = [
        { name: 'main', containerID: `containerd://${id}`, state: { running: {} } },
      ];
    });
    await node.holds({ cgroup }, `7:1 wbps=${5 * MI}`);
    await node.holds(pod, `7:1 wbps=${5 * MI}`);
    await eventually(async () =>
      assert.match((await sidecar.volume({})).notes.join(), /outside the pod's cgroup/),
    );
  });

  it('puts back a limit that something else changed, and counts that', async () => {
    const node = await storageNode(scratch);
    const sidecar = await node.start({ resyncMs: 50 });
    const pod = node.addPod(LIMITED);
    await node.said(pod, 'IoLimitApplied');
    mergeRule(node.ioMaxFile(pod), '7:1 wbps=max');
    await node.holds(pod, TEN);
    await eventually(async () =>
      assert.equal(sampleValue(await sidecar.metrics(), 'ration_blkio_drift_repairs_total'), 1),
    );
    await node.said(pod, 'IoLimitApplied');
  });

  it('repairs drift within the first resync period after its start', async () => {
    const clock = runningClock(scratch);
    const node = await storageNode(scratch);
    const pods = ['a', 'b', 'c'].map((name) => node.addPod({ ...LIMITED, name }));
    const sidecar = await node.start({ resyncMs: 600_000 });
    for (const pod of pods) await node.said(pod, 'IoLimitApplied');
    // The status waits for passes under way, which would repair the drift too.
    await sidecar.pods();
    for (const pod of pods) mergeRule(node.ioMaxFile(pod), '7:1 wbps=max');
    await clock.tickAsync(600_000);
    for (const pod of pods) await node.holds(pod, TEN);
  });

  it("leaves other programs' lines and keys alone", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod(LIMITED);
    mergeRule(node.ioMaxFile(pod), '7:1 riops=77');
    mergeRule(node.ioMaxFile(pod), '7:3 wbps=88');
    await node.start();
    await node.holds(pod, `${TEN} riops=77`, '7:3 wbps=88');
    node.api.annotate(pod, { [WRITE_BPS]: null, 'kube-ration.io/read-iops': 'max' });
    await node.said(pod, 'IoLimitApplied', 'IoLimitUnsupported', 'IoLimitLifted');
    assert.deepEqual(node.rules(pod), ['7:1 riops=77', '7:3 wbps=88']);
  });

  it('leaves limits when it stops, repeats no Event when it returns, and lifts what was removed meanwhile', async () => {
    const node = await storageNode(scratch);
    const first = await node.start();
    const [kept, dropped, deleted] = ['kept', 'dropped', 'deleted'].map((name) =>
      node.addPod({ ...LIMITED, name }),
    );
    for (const pod of [kept, dropped, deleted]) await node.said(pod, 'IoLimitApplied');
    await first.stop();
    assert.deepEqual(node.rules(dropped), [TEN]);
    const state = () => readFileSync(join(node.stateDir, 'blkio.state'), 'utf8');
    assert.doesNotMatch(state(), /7:1/);

    node.api.annotate(dropped, { [WRITE_BPS]: null });
    node.api.remove(deleted);
    const second = await node.start();
    await node.holds(dropped);
    await eventually(async () =>
      assert.deepEqual(
        (await second.pods()).map(({ name }) => name),
        ['kept'],
      ),
    );
    await second.stop();
    await node.said(kept, 'IoLimitApplied');
    assert.deepEqual(
      [kept, dropped, deleted].map(({ metadata }) => state().includes(metadata.uid)),
      [true, false, false],
    );
  });

  it('keeps and repairs limits while the API server is away, and lifts none if it starts then', async () => {
    const clock = runningClock(scratch);
    const node = await storageNode(scratch);
    const first = await node.start({ resyncMs: 50 });
    const pod = node.addPod({ volumes: { data: { device: '7:1', ...LIMITED } } });
    await node.holds(pod, TEN);
    node.api.failWith = 503;
    node.api.endWatches();
    await eventually(async () => assert.match((await first.get('/readyz')).body, /pods: .*HTTP 503/));
    mergeRule(node.ioMaxFile(pod), '7:1 wbps=max');
    await node.holds(pod, TEN);
    await first.stop();

    node.api.failWith = ({ path }) => path.endsWith('claims') && 403;
    const before = node.api.requests.length;
    const second = await node.start();
    await eventually(() =>
      assert.ok(node.api.requests.slice(before).some(({ path }) => path.endsWith('claims'))),
    );
    // Past the time for which a claim counts as loading, and the back-off that follows.
    await clock.tickAsync(7000);
    assert.match((await second.volume({ state: 'pending', reason: 'ClaimUnknown' })).message, /HTTP 403/);
    assert.match((await second.get('/readyz')).body, /claims: .*HTTP 403/);
    assert.deepEqual(node.rules(pod), [TEN]);
  });

  it('follows a volume to its new device number, and clears the old one', async () => {
    const node = await storageNode(scratch);
    await node.start({ resyncMs: 50 });
    const pod = node.addPod(LIMITED);
    await node.holds(pod, TEN);
    node.tree.mount(node.tree.volumePath(pod, 'pv-db-0-data'), { device: '7:2' });
    await node.holds(pod, `7:2 wbps=${10 * MI}`);
  });

  it("lifts a terminating pod's limit only if asked to", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod(LIMITED);
    node.api.update(pod, ({ metadata }) => (metadata.deletionTimestamp = '2026-01-01T00:00:00Z'));
    const first = await node.start();
    await node.holds(pod, TEN);
    await first.stop();
    await node.start({ liftTerminating: true });
    await node.holds(pod);
  });

  it('applies limits while its state cannot be saved, says so, and saves once it can', async () => {
    const node = await storageNode(scratch);
    const sidecar = await node.start({ resyncMs: 50 });
    const blocker = join(node.stateDir, '.blkio.state.tmp');
    mkdirSync(blocker);
    const pod = node.addPod(LIMITED);
    await node.holds(pod, TEN);
    assert.match((await sidecar.get('/readyz')).body, /state: cannot save/);
    rmdirSync(blocker);
    await eventually(async () => assert.equal((await sidecar.get('/readyz')).status, 200));
    assert.ok(readFileSync(join(node.stateDir, 'blkio.state'), 'utf8').includes(pod.metadata.uid));
  });

  it('refuses to start on corrupt state, and keeps the file', async () => {
    const node = await storageNode(scratch);
    mkdirSync(node.stateDir);
    writeFileSync(join(node.stateDir, 'blkio.state'), 'rubbish');
    await assert.rejects(node.start(), { code: 'corrupt' });
    assert.equal(readFileSync(join(node.stateDir, 'blkio.state'), 'utf8'), 'rubbish');
  });
});

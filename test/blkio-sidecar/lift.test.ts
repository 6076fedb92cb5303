import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { liftIoLimits } from '../../blkio-sidecar/lift.ts';
import { createLogger } from '../../shared/service/index.ts';
import { eventually } from '../eventually.ts';
import { useScratch } from '../scratch.ts';
import { mergeRule } from '../fakes/cgroup-kernel.ts';
import { storageNode, WRITE_BPS } from './storage-node.ts';

describe('lifting IO limits', () => {
  const scratch = useScratch();
  let node;
  let pod;
  let sidecar;

  function lift(options) {
    const { api, runtime, stateDir, tree } = node;
    const { kubeletRoot, procRoot, sysRoot, kernel: cgroupFs } = tree;
    return liftIoLimits({
      ...{ nodeName: 'here', kubeconfig: api.kubeconfig, criEndpoint: runtime.endpoint, stateDir },
      ...{ kubeletRoot, procRoot, sysRoot, cgroupFs, log: createLogger('lift', 'error'), ...options },
    });
  }

  beforeEach(async () => {
    node = await storageNode(scratch);
    pod = node.addPod({ annotations: { [WRITE_BPS]: '2Mi' } });
    mkdirSync(join(node.tree.kubeletRoot, 'pods', pod.metadata.uid));
    sidecar = await node.start({ resyncMs: 200 });
    await sidecar.volume({ state: 'applied' });
  });

  it("lifts its own and leaves others', and a sidecar that returns puts them back", async () => {
    await sidecar.stop();
    mergeRule(node.ioMaxFile(pod), '7:1 riops=300');
    assert.deepEqual(await lift(), { lifted: ['shop/db-0: write-bps on 7:1'], failures: [] });
    assert.deepEqual(node.rules(pod), ['7:1 riops=300']);
    assert.deepEqual(await lift(), { lifted: [], failures: [] });

    await node.start();
    await node.holds(pod, '7:1 wbps=2097152 riops=300');
  });

  it('and a restart put back limits from every source, shares and last good values included', async () => {
    const annotations = { 'kube-ration.io/max-read-bps': '10Mi', 'kube-ration.io/read-iops': '300' };
    node.api.put({ kind: 'StorageClass', metadata: { name: 'capped', annotations } });
    const data = { device: '7:2', className: 'capped', annotations: { 'kube-ration.io/write-iops': '400' } };
    const first = node.addPod({ name: 'first', volumes: { data } });
    const second = node.addPod({ name: 'second', volumes: { data: { source: first.spec.volumes[0] } } });
    node.tree.mount(node.tree.volumePath(second, 'pv-first-data'), { device: '7:2' });
    const allHold = async () => {
      await node.holds(pod, '7:1 wbps=2097152');
      for (const each of [first, second]) await node.holds(each, '7:2 rbps=5242880 riops=300 wiops=400');
    };
    await allHold();
    node.api.annotate(pod, { [WRITE_BPS]: '2m' });
    node.api.annotate(first.claims.data, { 'kube-ration.io/write-iops': '' });
    await sidecar.stop();
    assert.deepEqual((await lift()).failures, []);
    assert.deepEqual([pod, first, second].flatMap(node.rules), []);
    await node.start();
    await allHold();
  });

  const loseState = () => rmSync(node.stateDir, { recursive: true });

  it('works from a state folder that was deleted under the sidecar, which also takes its lock again', async () => {
    loseState();
    await eventually(() => assert.ok(readdirSync(node.stateDir).includes('blkio.state')));
    assert.match((await lift()).failures.join(), /a sidecar still holds/);
    loseState();
    await sidecar.stop();
    node.api.annotate(pod, { [WRITE_BPS]: null });
    assert.deepEqual(await lift(), { lifted: ['shop/db-0: write-bps on 7:1'], failures: [] });
  });

  it('lifts what the annotations ask for if the state was lost while the sidecar was down', async () => {
    await sidecar.stop();
    loseState();
    mergeRule(node.ioMaxFile(pod), '7:3 riops=300');
    assert.match((await lift({ nodeName: 'there' })).failures.join(), /check --node-name/);
    assert.match((await lift({ kubeletRoot: scratch.dir() })).failures.join(), /kubelet-root/);
    assert.deepEqual(await lift(), { lifted: ['shop/db-0: write-bps on 7:1'], failures: [] });
    assert.deepEqual(node.rules(pod), ['7:3 riops=300']);
  });

  it("lifts scratch limits, whether their key has gone or the state has, and a Namespace's", async () => {
    const SCRATCH = 'kube-ration.io/scratch-write-bps';
    node.runtime.rootFsFolder = '/images';
    node.tree.mount('/images', { device: '7:2' });
    const annotations = { [SCRATCH]: '4Mi', 'kube-ration.io/read-iops': '300' };
    const limit = () => node.api.put({ kind: 'Namespace', metadata: { name: 'shop', annotations } });
    for (const lose of [() => node.api.remove(limit()), loseState]) {
      limit();
      await node.holds(pod, '7:1 wbps=2097152 riops=300', '7:2 wbps=4194304');
      await sidecar.stop();
      lose();
      assert.deepEqual([(await lift()).failures, node.rules(pod)], [[], []]);
      sidecar = await node.start();
    }
  });

  it('fails on a limit that neither state nor annotation explains any more, also after a restart', async () => {
    await sidecar.stop();
    loseState();
    node.api.annotate(pod, { [WRITE_BPS]: null });
    const doubt = /db-0: its write-bps on 7:1 may be from a sidecar whose state was lost/;
    assert.match((await lift()).failures.join(), doubt);
    await (await node.start()).stop();
    assert.match((await lift()).failures.join(), doubt);
    mergeRule(node.ioMaxFile(pod), '7:1 wbps=max');
    assert.deepEqual(await lift(), { lifted: [], failures: [] });
  });

  it('leaves a limit that another driver sets from its own annotation', async () => {
    await sidecar.stop();
    await lift();
    loseState();
    const annotations = { 'carina.storage.io/blkio.throttle.read_iops_device': '300' };
    node.api.annotate(pod, { [WRITE_BPS]: null, ...annotations });
    await (await node.start({ drivers: ['other.example'] })).stop();
    mergeRule(node.ioMaxFile(pod), '7:1 riops=300');
    assert.deepEqual(await lift(), { lifted: [], failures: [] });
    loseState();
    assert.match((await lift()).failures.join(), /read-iops on 7:1 may be .* another program's/);
    assert.deepEqual(node.rules(pod), ['7:1 riops=300']);
  });

  it('refuses while a sidecar runs', async () => {
    assert.match((await lift()).failures.join(), /a sidecar still holds .*blkio\.state/);
    assert.deepEqual(node.rules(pod), ['7:1 wbps=2097152']);
  });

  it('fails on a wrong node name or kubelet root, and forgets nothing', async () => {
    await sidecar.stop();
    assert.match((await lift({ nodeName: 'there' })).failures.join(), /check --node-name/);
    assert.match(
      (await lift({ kubeletRoot: scratch.dir() })).failures.join(),
      /db-0: volume "data".*kubelet-root/,
    );
    assert.equal((await lift()).lifted.length, 1);
    assert.deepEqual(node.rules(pod), []);
  });

  it('names a corrupt state file, leaves it, and lifts what the others own', async () => {
    await sidecar.stop();
    const corrupt = join(node.stateDir, 'blkio-a.io.state');
    writeFileSync(corrupt, 'rubbish');
    assert.match((await lift()).failures.join(), /blkio-a\.io\.state/);
    assert.deepEqual([node.rules(pod), readFileSync(corrupt, 'utf8')], [[], 'rubbish']);
  });
});

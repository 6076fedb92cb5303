import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { liftIoLimits } from '../../blkio-sidecar/lift.ts';
import { createLogger } from '../../shared/service/index.ts';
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
    sidecar = await node.start();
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

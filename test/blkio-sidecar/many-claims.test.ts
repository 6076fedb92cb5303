import assert from 'node:assert/strict';
import { Claims } from '../../blkio-sidecar/targets/claims.ts';
import { MAX_VOLUMES } from '../../blkio-sidecar/targets/storage-pod.ts';
import { KubeClient } from '../../shared/kube/index.ts';
import { eventually } from '../eventually.ts';
import { recordingLog } from '../fakes/agent-service.ts';
import { claimSource } from '../fakes/storage.ts';
import { useScratch } from '../scratch.ts';
import { MI, storageNode } from './storage-node.ts';

const names = (prefix, count) => Array.from({ length: count }, (_, n) => `${prefix}${n}`);

describe('pods with many claims', () => {
  const scratch = useScratch();

  it("never cut their namespace's list short, however fast they come", async () => {
    const node = await storageNode(scratch);
    const client = new KubeClient({ kubeconfig: node.api.kubeconfig });
    scratch.defer(() => client.close());
    const signals = [];
    const list = client.list.bind(client);
    client.list = (path, options, onItem) => (signals.push(options.signal), list(path, options, onItem));
    const claims = new Claims(client, recordingLog(), () => undefined);
    scratch.defer(() => claims.stop());

    for (const pod of ['a', 'b', 'c']) claims.setClaimsOf(pod, 'shop', names(pod, 9));
    assert.deepEqual(
      signals.map(({ aborted }) => aborted),
      [false],
    );
    await eventually(() => assert.equal(claims.get('shop', 'c8').missing, 'PVC c8 does not exist'));
    assert.equal(signals.length, 2);
  });

  it('are held to the floor only while some class has a limit', async () => {
    const node = await storageNode(scratch);
    const more = names('v', MAX_VOLUMES).map((name) => [name, { source: claimSource(name) }]);
    const pod = node.addPod({ volumes: { data: { device: '7:1' }, ...Object.fromEntries(more) } });
    await node.start({ floors: { bps: BigInt(MI), iops: 100n } });
    await eventually(() => assert.match(node.api.events(pod)[0].message, /mounts more than 128 PVCs/));
    assert.deepEqual(node.rules(pod), []);

    const annotations = { 'kube-ration.io/max-write-bps': '3Mi' };
    node.api.put({ kind: 'StorageClass', metadata: { name: 'capped', annotations } });
    await node.holds(pod, `7:1 rbps=${MI} wbps=${MI} riops=100 wiops=100`);
  });
});

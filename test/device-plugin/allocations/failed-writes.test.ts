import assert from 'node:assert/strict';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import sinon from 'sinon';
import { eventually } from '../../eventually.ts';
import { DISK_ERRORS, failCall } from '../../fakes/failing-writes.ts';
import { sampleValue } from '../../samples.ts';
import { useScratch } from '../../scratch.ts';
import { useEnforcedNode } from '../enforcement/enforced-node.ts';
import { gpu } from '../gpu-pod.ts';

const ATOMIC = ['open', 'writeFile', 'sync', 'rename'];
const LIMITS = /\/\.limits$/;
const WRITES = [
  ...ATOMIC.map((call) => [call, /\.placements\.json\.tmp$/]),
  ...ATOMIC.map((call) => [call, /\.kube-ration-.*\.json\.tmp$/]),
  ['writeFile', LIMITS],
  ['fchmod', LIMITS],
];

/** A limits file is written through its descriptor. */
function failOnDescriptor(scratch, call, pattern, code) {
  const real = fs[call];
  const stub = sinon.stub(fs, call).callsFake((fd, ...rest) => {
    if (typeof fd !== 'number' || !pattern.test(fs.readlinkSync(`/proc/self/fd/${fd}`)))
      return real(fd, ...rest);
    rest.at(-1)(Object.assign(new Error(`${code}: ${call}`), { code }));
  });
  syncBuiltinESMExports();
  const mend = () => (stub.restore(), syncBuiltinESMExports());
  scratch.defer(mend);
  return mend;
}

describe('a write for a new pod that fails', () => {
  const scratch = useScratch();
  const node = useEnforcedNode();

  for (const code of DISK_ERRORS) {
    it(`with ${code} shows in the status, a metric and an Event, and is retried`, async () => {
      await node.enforce({ sampleMs: 5000 });
      const neighbour = await node.admit('neighbour', gpu(20, 4));
      await node.granted('neighbour');
      for (const [index, [call, path]] of WRITES.entries()) {
        const mend = (path === LIMITS ? failOnDescriptor : failCall)(scratch, call, path, code);
        const pod = await node.admit(`pod-${index}`, gpu(1, 3));
        const cause = new RegExp(`WriteFailed: .*${code}`);
        await assert.rejects(node.kubelet.start(pod), cause, `${call} of ${path}`);
        assert.match((await node.eventsOf(pod, 'GpuShareRefused'))[0], cause);
        assert.match((await node.agent.report()).problems.join(), new RegExp(`shares: .*${code}`));
        const labels = { pod: pod.metadata.name, state: 'pending', reason: 'WriteFailed' };
        await eventually(async () =>
          assert.equal(sampleValue(await node.metrics(), 'ration_gpu_share_state', labels), 1),
        );
        await node.kubelet.start(neighbour);

        mend();
        assert.equal((await node.confined(pod)).limits().core, '1');
        await node.eventsOf(pod, 'GpuShareRefused', 'GpuShareGranted');
      }
      await node.eventsOf(neighbour, 'GpuShareGranted');
    });
  }

  it('shows on the node too if it is of the state file, which may concern no pod', async () => {
    await node.enforce();
    const pod = await node.admit('one', gpu(20, 4));
    await node.granted('one');
    const isFailing = async () =>
      sampleValue(await node.metrics(), 'ration_gpu_state_write_failing', { file: 'placements.json' });
    const mend = failCall(scratch, 'open', /\.placements\.json\.tmp$/, 'ENOSPC');
    node.api.remove(pod);
    assert.match((await node.eventsOf('node', 'GpuStateWriteFailed'))[0], /placements.json: ENOSPC/);
    await eventually(async () => assert.equal(await isFailing(), 1));
    await node.readiness(/^shares: cannot save .*ENOSPC/m);

    mend();
    await node.granted();
    await eventually(async () => assert.equal(await isFailing(), 0));
    await node.eventsOf('node', 'GpuStateWriteFailed');
  });
});

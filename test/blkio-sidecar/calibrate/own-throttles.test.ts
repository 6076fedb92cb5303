import assert from 'node:assert/strict';
import { ownThrottles } from '../../../blkio-sidecar/calibrate/own-throttles.ts';
import { Cgroups } from '../../../shared/cgroup/index.ts';
import { NodeTree } from '../../fakes/node-tree.ts';
import { useScratch, writeTree } from '../../scratch.ts';

describe('ownThrottles', () => {
  const scratch = useScratch();

  async function throttlesIn(mode, files) {
    const tree = new NodeTree(scratch.dir(), { mode });
    tree.process(process.pid, '/pod/container');
    writeTree(tree.ioDir('/'), files);
    const found = await ownThrottles(await Cgroups.discover(tree), ['253:0', '8:0']);
    return found.map((text) => text.replace(tree.ioDir('/'), '/'));
  }

  it('finds on v2 the limits of the cgroups above, and io.cost, on the given devices only', async () => {
    const found = await throttlesIn('v2', {
      'pod/io.max': '253:0 rbps=max wbps=10485760 riops=max wiops=max\n8:16 rbps=5000\n',
      'io.cost.qos': '8:0 enable=1 ctrl=user\n8:16 enable=1 ctrl=user\n',
    });
    assert.deepEqual(found, ['write-bps 10Mi on 253:0 in /pod', 'io.cost on 8:0']);
  });

  it('takes io.cost that is switched off for no throttle', async () => {
    assert.deepEqual(await throttlesIn('v2', { 'io.cost.qos': '8:0 enable=0 ctrl=user\n' }), []);
  });

  it('finds on v1 only the limits of its own cgroup, since no other holds', async () => {
    const found = await throttlesIn('v1', {
      'pod/blkio.throttle.write_iops_device': '8:0 100\n',
      'pod/container/blkio.throttle.read_iops_device': '8:0 200\n',
    });
    assert.deepEqual(found, ['read-iops 200 on 8:0 in /pod/container']);
  });
});

import assert from 'node:assert/strict';
import { TopUsers } from '../../../blkio-sidecar/usage/top-users.ts';
import { renderTopUsers } from '../../../cli/disk-table.ts';

const MI = 2 ** 20;
const usage = (writeBytes, writes) => ({ readBytes: 0, reads: 0, writeBytes, writes });

/** A node on which each of `pods`, `{ name: { device: [bytes, writes] } }`, does that much each second. */
function steadyNode(pods) {
  const node = { seconds: 100, reads: 0, pods };
  const after = ([bytes, writes]) => usage(bytes * node.seconds, writes * node.seconds);
  const byDevice = (devices, value) =>
    new Map(Object.entries(devices).map(([device, each]) => [device, value(each, device)]));
  const read = async () => {
    node.reads++;
    const sample = {
      pods: byDevice(node.pods, (devices, name) => ({
        ...{ namespace: 'shop', name, at: node.seconds * 1000, totals: byDevice(devices, after) },
        volumes: byDevice(devices, (_, device) => ({ names: [`on-${device}`] })),
      })),
      disks: new Map([
        ['lv1', ['8:0']],
        ['lv2', ['8:0']],
        ['8:16', ['8:16']],
      ]),
      stack: {
        nameOf: (device) => ({ '8:0': 'sda', '8:16': 'sdb' })[device],
        totalsOf: (device) => after(device === '8:0' ? [100 * MI, 2000] : [0, 0]),
      },
    };
    node.seconds += node.lag ?? 0;
    return sample;
  };
  const top = new TopUsers(read, () => node.seconds * 1000);
  node.statusAfter = (seconds) => ((node.seconds += seconds), top.status());
  return node;
}

describe('TopUsers', () => {
  it("lists a disk's users by their larger part of its bytes or operations, and leaves out what is idle", async () => {
    const node = steadyNode({
      light: { lv1: [MI, 10] },
      seeker: { lv1: [2 * MI, 900] },
      streamer: { lv1: [30 * MI, 30], lv2: [20.5 * MI, 20] },
      idle: { lv2: [0, 0], '8:16': [0, 0] },
    });
    await node.statusAfter(0);
    assert.deepEqual(renderTopUsers(await node.statusAfter(2)).split('\n'), [
      '== disks: top users in the last 2 s',
      'DISK  USER           VOLUME         READ/S  WRITE/S  READ IOPS  WRITE IOPS',
      'sda   (whole disk)   -              0       100Mi    0          2000',
      'sda   shop/streamer  on-lv1,on-lv2  0       50.5Mi   0          50',
      'sda   shop/seeker    on-lv1         0       2Mi      0          900',
      'sda   shop/light     on-lv1         0       1Mi      0          10',
    ]);
  });

  it('lists five pods at most, and takes the past of a new one for no rate', async () => {
    const node = steadyNode(Object.fromEntries([1, 2, 3, 4, 5, 6].map((n) => [`p${n}`, { lv1: [n, n] }])));
    await node.statusAfter(0);
    node.pods.late = { lv1: [MI, 1000] };
    const [{ users }] = (await node.statusAfter(1)).disks;
    assert.deepEqual(
      users.map(({ name }) => name),
      ['p6', 'p5', 'p4', 'p3', 'p2'],
    );
  });

  it("takes a pod's rate over the time between its own readings, however long the rest of a sample takes", async () => {
    const node = steadyNode({ db: { lv1: [1000, 100] } });
    node.lag = 0.5;
    await node.statusAfter(0);
    node.lag = 0;
    assert.deepEqual((await node.statusAfter(1)).disks[0].users[0].rates, usage(1000, 100));
  });

  it('gives no rates without a recent sample, and reads once a second however often it is asked', async () => {
    const node = steadyNode({ db: { lv1: [1, 1] } });
    const windows = [];
    for (const seconds of [0, 0.5, 0.5, 0.25, 60, 1]) windows.push((await node.statusAfter(seconds)).seconds);
    assert.deepEqual(windows, [null, null, 1, 1, null, 1]);
    assert.equal(node.reads, 4);
  });
});

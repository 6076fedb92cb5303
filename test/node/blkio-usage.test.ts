import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { samples, sampleValue } from '../samples.ts';
import { directWrite } from './direct-write.ts';
import { MI, useStorageNode } from './storage-node.ts';
import { containerId, readThrottles, throttledCgroup } from './throttles.ts';

const UNTIL_STOPPED = 'trap "exit 0" TERM; until rm /mnt/data/stop 2>/dev/null; do sleep 0.1; done';
const NOISE =
  'trap "exit 0" TERM; while :; do dd if=/dev/zero of=/mnt/data/noise bs=1M count=2 oflag=direct conv=notrunc; sleep 0.1; done';

describe('the IO of pods without a limit', () => {
  const node = useStorageNode();

  it("is counted, through a container's restart too, and ration status names a disk's top user", async () => {
    const { lab } = node;
    const disk = await node.volume('disk');
    const [data, beside, sidecar] = await Promise.all([
      node.volume('csiVolume', { disk }),
      node.volume('csiVolume', { disk }),
      node.startSidecar(),
    ]);
    const [db] = await Promise.all([
      node.start({ name: 'db', volumes: { data }, script: UNTIL_STOPPED }),
      node.start({ name: 'noisy', volumes: { data: beside }, script: NOISE }),
    ]);

    const { stdout } = await eventually(async () => {
      const result = await lab.ration(['status', '--state-dir', sidecar.stateDir]);
      assert.match(result.stdout, /\/noisy /);
      return result;
    }, node.patience);
    const name = disk.path.replace('/dev/', '');
    const rates = '\\S+ +[\\d.]+[KM]i +\\d+ +[1-9]\\d*';
    assert.match(
      stdout,
      new RegExp(`^${name} +\\(whole disk\\) +- +${rates}\\n${name} +\\S+/noisy +data +${rates}$`, 'm'),
    );

    const series = { pod: 'db', volume: 'data', device: disk.device, direction: 'write' };
    const writtenMib = async () =>
      Math.round(sampleValue(await sidecar.metrics(), 'ration_blkio_bytes_total', series) / MI);
    await directWrite(lab, db, '/mnt/data/file', 8);
    assert.equal(await writtenMib(), 8);
    const page = await sidecar.metrics();
    assert.ok(sampleValue(page, 'ration_blkio_operations_total', series) >= 32);
    assert.equal(samples(page, 'ration_blkio_device_info', { device: disk.device, disk: name }).length, 1);
    assert.deepEqual(readThrottles(throttledCgroup(db)), {});

    // The exec may die with its container.
    await lab.exec(db, 'main', ['touch', '/mnt/data/stop']).catch(() => undefined);
    await eventually(async () => {
      const now = await lab.get(db);
      assert.ok(now.status.containerStatuses[0].state.running && containerId(now) !== containerId(db));
    }, node.patience);
    await directWrite(lab, db, '/mnt/data/file', 4);
    assert.equal(await writtenMib(), 12);
  });
});

import assert from 'node:assert/strict';
import { FIO_IMAGE } from '../lab/lab.ts';
import { BUDGET, checkBudget, checkCeiling } from './shared-budget.ts';
import { io, useStorageNode } from './storage-node.ts';
import { cgroupVersion, readThrottles, throttledCgroup } from './throttles.ts';

describe('a disk limit on a real node', () => {
  const node = useStorageNode();

  it("is one budget for a pod's containers, and a ceiling is one for a claim's pods", async () => {
    const { lab } = node;
    const storageClass = await lab.storageClass();
    const volume = await node.volume('csiVolume', { block: true, storageClass });
    await node.startSidecar();
    const start = (count, annotations) =>
      node.start({
        annotations,
        volumes: { data: volume },
        containers: Array(count).fill({ image: FIO_IMAGE }),
      });
    const [several, single] = await Promise.all([start(4, io({ 'write-bps': String(BUDGET) })), start(1)]);
    const shareOf = (writer) => readThrottles(throttledCgroup(...writer))[volume.device]?.['write-bps'];
    const common = { volume, path: '/dev/data', shareOf };

    // On v2 the kernel itself holds the pod's containers to one budget.
    const containers = several.spec.containers.map(({ name }) => [several, name]);
    if (cgroupVersion() === 1) await checkBudget(lab, { ...common, writers: containers });
    else assert.equal(shareOf(containers[0]), BUDGET);

    await checkCeiling(lab, { ...common, storageClass, writers: [[single, 'main'], containers[0]] });
    await node.holds(single, {});
    await node.said(single, 'IoLimitApplied', 'IoLimitLifted');
    await lab.delete(storageClass);
  });
});

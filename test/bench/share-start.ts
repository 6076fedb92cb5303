// What a share adds to a container's start, against a whole GPU whose CDI spec has no hook. It runs inside the lab.
import { join } from 'node:path';
import { renderTable } from '../../cli/table.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { Lab } from '../lab/lab.ts';
import { progress } from '../lab/progress.ts';
import { quantile, verdict } from './figures.ts';

const ROUNDS = 6;
const PODS_A_ROUND = 4;
const TARGET_MS = 50;
const KINDS = [
  { name: 'no GPU', hasHook: false, ms: [] },
  { name: 'whole GPU, plain spec', hasHook: false, limits: gpu(100), ms: [] },
  { name: 'whole GPU', hasHook: true, limits: gpu(100), ms: [] },
  { name: 'share', hasHook: true, limits: gpu(10, 4), ms: [] },
];
const [, PLAIN, , SHARE] = KINDS;

const lab = Lab.current();
const driver = await buildFakeDriver(join(lab.scratch, 'driver'), '2x80Gi');
await Promise.all([addFakeCuda(driver), DEBIAN_IMAGE.load(lab)]);

/**
 * kubelet starts a pod's containers one after another. So the time from the first one's first line to the second's is all
 * of the second's start, with PreStartContainer, and none of the sandbox's or of kubelet's polling.
 */
async function timeOne(limits) {
  const container = { image: DEBIAN_IMAGE.tag, script: 'trap "exit 0" TERM; echo up; sleep inf & wait' };
  const pod = await lab.startPod({ containers: [container, { ...container, limits }] });
  const firstLineAt = ({ name }) =>
    eventually(async () => {
      const path = `/api/v1/namespaces/default/pods/${pod.metadata.name}/log?container=${name}&timestamps=true`;
      return Date.parse(/^(\S+) up$/m.exec(await lab.api('GET', path))[1]);
    }, lab.patience);
  const [first, second] = await Promise.all(pod.spec.containers.map(firstLineAt));
  await lab.delete(pod);
  return second - first;
}

const stateDir = join(lab.scratch, 'state');
for (let round = 1; round <= ROUNDS; round++) {
  progress(`round ${round} of ${ROUNDS}`);
  for (const hasHook of round % 2 ? [false, true] : [true, false]) {
    const args = ['--driver-root', driver.root, `--linker-hook=${hasHook}`];
    const agent = await lab.startAgent('gpu', args, { stateDir });
    await agent.ready();
    const kinds = KINDS.filter((kind) => kind.hasHook === hasHook);
    for (let index = 0; index < PODS_A_ROUND; index++)
      for (const { limits, ms } of kinds) ms.push(await timeOne(limits));
    await agent.stop();
  }
}

const rows = KINDS.map((kind) => {
  const added = quantile(kind.ms, 0.5) - quantile(PLAIN.ms, 0.5);
  return [
    ...[kind.name, ...[0.25, 0.5, 0.75].map((q) => String(quantile(kind.ms, q))), String(added)],
    kind === SHARE ? verdict(`at most ${TARGET_MS}`, added <= TARGET_MS) : '',
  ];
});
console.log(`milliseconds for one container's start, of ${ROUNDS * PODS_A_ROUND} each`);
console.log(renderTable(['CONTAINER', 'P25', 'P50', 'P75', 'ADDED', 'TARGET'], rows));

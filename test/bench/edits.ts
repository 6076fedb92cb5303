// From an annotation's patch to the kernel's file, on a full node. It runs inside the lab.
import { watch } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Lab } from '../lab/lab.ts';
import { progress } from '../lab/progress.ts';
import { cgroupVersion, readThrottles, throttledCgroup, throttleFile } from '../node/throttles.ts';
import { printLatencies, timed } from './figures.ts';
import { fillNode, POD_COUNT } from './full-node.ts';

const ROUNDS = 5;
const GAP_MS = 100;
const KEY = 'write-bps';
const annotation = (value) => ({ [`kube-ration.io/${KEY}`]: String(value) });

function untilHeld(dir, device, value) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(reject, 60_000, new Error(`${dir} never got ${KEY} ${value}`));
    const watcher = watch(throttleFile(dir, KEY), () => {
      if (readThrottles(dir)[device]?.[KEY] !== value) return;
      clearTimeout(timer);
      watcher.close();
      resolve();
    });
  });
}

const lab = Lab.current();
await (await lab.startAgent('blkio')).ready();
const disk = await lab.disk();
const pods = await fillNode(lab, async () => ({
  annotations: annotation('10Mi'),
  volumes: { data: await lab.csiVolume({ disk }) },
}));

progress('editing');
const [toKernel, toReply] = [[], []];
for (let round = 1; round <= ROUNDS; round++) {
  for (const pod of pods) {
    const value = (10 + round) * 2 ** 20;
    const [kernel, reply] = await Promise.all([
      timed(() => untilHeld(throttledCgroup(pod), disk.device, value)),
      timed(() => lab.annotate(pod, annotation(value))),
    ]);
    toKernel.push(kernel);
    toReply.push(reply);
    await sleep(GAP_MS);
  }
}
console.log(`cgroup v${cgroupVersion()}, ${POD_COUNT} pods, each with a limited claim of its own`);
printLatencies([
  { name: "patch sent → the API server's reply", ms: toReply },
  { name: "patch sent → the kernel's file", ms: toKernel, p99Under: 50 },
]);

// How soon a container starts once it has room, and what a move off a failed GPU adds to its restart. It runs inside the lab.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { CORE, gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { objectPath } from '../lab/api.ts';
import { Lab } from '../lab/lab.ts';
import { progress } from '../lab/progress.ts';
import { observeNode, runningContainers } from '../soak/observe.ts';
import { MARK } from '../soak/workload.ts';
import { printLatencies } from './figures.ts';

const TRIALS = 7;
const POLL = { timeoutMs: 120_000, intervalMs: 20 };
const env = [{ name: MARK, value: 'main' }];

const lab = Lab.current();
const driver = await buildFakeDriver(join(lab.scratch, 'driver'), `${TRIALS + 1}x80Gi`);

async function startAgent(gpuCount) {
  const gpus = [...Array(gpuCount).keys()].join();
  const agent = await lab.startAgent('gpu', ['--driver-root', driver.root, '--gpus', gpus]);
  await agent.ready();
  await eventually(async () => {
    const { status } = await lab.api('GET', `/api/v1/nodes/${lab.nodeName}`);
    assert.equal(status.allocatable[CORE], `${100 * gpuCount}`);
  }, POLL);
  return agent;
}

const containerOf = (pod) => runningContainers().find(({ uid }) => uid === pod.metadata.uid);
const timeOf = (isDone) => eventually(() => (assert.ok(isDone()), performance.now()), POLL);

let agent = await startAgent(2);
progress('pods that wait for a terminating one');
const afterGrant = [];
const slowToEnd = { limits: gpu(60, 4), env, script: 'sleep inf', terminationGracePeriodSeconds: 5 };
const staying = await lab.startPod(slowToEnd);
let last = await lab.startPod(slowToEnd);
while (afterGrant.length < TRIALS) {
  await lab.api('DELETE', objectPath(last));
  const pod = (last = await lab.create(lab.pod(slowToEnd)));
  const granted = await timeOf(() =>
    observeNode(agent.stateDir).specs.some(({ uid }) => uid === pod.metadata.uid),
  );
  afterGrant.push((await timeOf(() => containerOf(pod))) - granted);
}
await Promise.all([staying, last].map((pod) => lab.delete(pod)));

progress('a rolling update');
const labels = { app: 'server' };
const deployment = await lab.create({
  apiVersion: 'apps/v1',
  kind: 'Deployment',
  metadata: { name: 'server', namespace: 'default' },
  spec: {
    replicas: 4,
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: lab.pod({ ...slowToEnd, limits: gpu(40, 4) }).spec },
  },
});
const rollout = (verb) => lab.kubectl(['rollout', verb, 'deployment/server']);
await rollout('status');
const began = performance.now();
await rollout('restart');
await rollout('status');
const updateSeconds = (performance.now() - began) / 1000;
await lab.delete(deployment);
await timeOf(() => observeNode(agent.stateDir).placements.length === 0);
await agent.stop();

agent = await startAgent(TRIALS + 1);
progress('restarts, with and without a move');
async function restartMs(fails) {
  const pod = await lab.startPod({ limits: gpu(30, 48), env });
  const { pid, gpus } = containerOf(pod);
  if (fails)
    driver.raiseXid(
      driver.gpus.findIndex(({ uuid }) => uuid === gpus[0].uuid),
      79,
    );
  const reason = fails ? 'GpuUnhealthy' : 'GpuShareGranted';
  await eventually(
    async () => assert.ok((await lab.events(pod)).some((each) => each.reason === reason)),
    POLL,
  );
  const killed = performance.now();
  process.kill(pid, 'SIGKILL');
  const ms = (await timeOf(() => (containerOf(pod)?.pid ?? pid) !== pid)) - killed;
  assert.equal(containerOf(pod).gpus[0].uuid !== gpus[0].uuid, fails);
  await lab.delete(pod);
  return ms;
}
const [plain, moved] = [[], []];
while (moved.length < TRIALS) {
  plain.push(await restartMs(false));
  moved.push(await restartMs(true));
}

printLatencies([
  { name: 'grant → process, for a pod that waited', ms: afterGrant, p99Under: 2000 },
  { name: 'SIGKILL → new process, on the same GPU', ms: plain },
  { name: 'SIGKILL → new process, after a move', ms: moved, p99Under: Math.round(Math.min(...plain)) + 2000 },
]);
console.log(`four replicas on two full GPUs were updated in ${updateSeconds.toFixed(1)} s`);

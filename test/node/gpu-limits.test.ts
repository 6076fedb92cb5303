import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, copyFileSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { assertPaced, assertStillPaced, CORE, WORK_MS } from '../device-plugin/native/pace.ts';
import { buildProbe, MIB, Probe } from '../device-plugin/native/probe.ts';
import { eventually } from '../eventually.ts';
import { holdCommand } from '../fake-driver/build.ts';
import { addFakeCuda, CONTEXT_MIB } from '../fake-driver/cuda.ts';
import { simulatedClock } from '../fake-driver/simulated-clock.ts';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { reportObject } from '../monitor/objects.ts';
import { samples } from '../samples.ts';
import { useGpuNode } from './gpu-node.ts';

const CAP_MIB = 2048;
const ROOM_MIB = CAP_MIB - CONTEXT_MIB;
/** Minutes of waiting at a core of 1, which is past the tests' timeout. */
const LONG_WORK = 'work null 3000 1';

describe('GPU shares inside real pods', () => {
  let programs;
  const probes = [];
  const node = useGpuNode({
    args: ['--sample-seconds', '1', '--overuse-seconds', '1'],
    async prepare({ lab, driver }) {
      programs = join(lab.scratch, 'probe');
      mkdirSync(programs);
      chmodSync(programs, 0o755);
      await buildProbe(join(programs, 'probe'), await addFakeCuda(driver), []);
      await DEBIAN_IMAGE.load(lab);
    },
  });
  afterEach(() => Promise.all(probes.splice(0).map((probe) => probe.kill())));

  function startPod(limits, annotations) {
    const securityContext = {
      runAsUser: 1000,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
    };
    return node.start({
      annotations,
      containers: [{ image: DEBIAN_IMAGE.tag, limits, securityContext }],
      volumes: { programs: { hostPath: { path: programs } } },
    });
  }

  /** A CUDA process with a context, and no environment but a claim to more. */
  async function startProbe({ metadata }, route = 'link', clock) {
    const exec = ['kubectl', 'exec', '-i', '-n', metadata.namespace, metadata.name, '--'];
    const env = [
      'env',
      '-i',
      'RATION_GPU_CORE=100',
      `RATION_GPU_MEMORY_BYTES=${2 ** 36}`,
      ...(clock?.variables ?? []),
    ];
    const probe = new Probe([...exec, ...env, '/mnt/programs/probe', route], {}, clock);
    probes.push(probe);
    await probe.do('retain');
    return probe;
  }

  /** A simulated clock for a pod's processes, so that a busy machine cannot change their times. */
  async function simulatedTime() {
    const file = join(programs, 'clock');
    const { env, now } = await simulatedClock(file);
    copyFileSync(env.LD_PRELOAD, `${file}.so`);
    chmodSync(file, 0o666);
    chmodSync(`${file}.so`, 0o755);
    return { now, variables: ['LD_PRELOAD=/mnt/programs/clock.so', 'SIMULATED_CLOCK=/mnt/programs/clock'] };
  }

  const tenantOf = async (pod) =>
    (await node.status()).gpus
      .flatMap(({ tenants }) => tenants)
      .find(({ podUid }) => podUid === pod.metadata.uid);
  const freeBecomes = (probe, mib) => eventually(async () => assert.equal(await probe.freeMib(), mib));

  it('caps a container over its processes, with what only NVML sees, and leaves a whole GPU alone', async () => {
    const [pod, whole] = await Promise.all([startPod(gpu(30, CAP_MIB / 256)), startPod(gpu(100))]);
    const first = await startProbe(pod, 'cuGetProcAddress_v2');
    await first.do('take plain 600');
    const { pids } = await tenantOf(pod);

    const second = await startProbe(pod, 'dlsym');
    const left = ROOM_MIB - 600 - CONTEXT_MIB;
    assert.deepEqual(await second.do('info'), [left * MIB, CAP_MIB * MIB, CAP_MIB * MIB]);
    assert.deepEqual((await second.do('nvml')).slice(0, 2), [CAP_MIB * MIB, left * MIB]);
    await second.isRefused(`take async ${left + 2}`);

    process.kill(pids[0], 'SIGKILL');
    await freeBecomes(second, ROOM_MIB);
    await second.do('module 200');
    await freeBecomes(second, ROOM_MIB - 200);
    // NVML's figure has it only from the agent.
    await eventually(async () => assert.equal((await second.do('nvml'))[1] / MIB, ROOM_MIB - 200));
    await second.isRefused(`take plain ${ROOM_MIB - 198}`);

    await (await startProbe(whole)).do('take plain 70000');
    assert.deepEqual(samples(await node.agent.metrics(), 'ration_gpu_container_overuse'), []);
  });

  it('paces a container, follows gpu-core-limit live, and holds both while the agent is dead', async () => {
    // A fake GPU runs on one clock, so each pod has its own.
    const [first, second] = node.driver.gpus.map(({ uuid }) => ({ 'kube-ration.io/gpu-uuid': uuid }));
    const [paced, bursting] = await Promise.all([startPod(gpu(CORE, 8), first), startPod(gpu(1, 8), second)]);
    const clock = await simulatedTime();
    const [one, two] = [await startProbe(paced, 'link', clock), await startProbe(bursting)];
    await assertStillPaced(one);

    const working = two.do(LONG_WORK);
    await node.lab.annotate(bursting, { 'kube-ration.io/gpu-core-limit': '100' });
    await working;

    await node.agent.kill();
    const later = await startProbe(paced, 'link', clock);
    await later.do('sleep 1000');
    assertPaced(await later.time(`launch graph ${WORK_MS}`));
    await later.isRefused('take plain 2000');
    await two.do(LONG_WORK);
  });

  it('lets a container write only its own page, and whatever it writes there stops nobody', async () => {
    const [wild, calm] = await Promise.all([startPod(gpu(30, 8)), startPod(gpu(30, 8))]);
    const sh = (script) => node.lab.exec(wild, 'main', ['sh', '-c', `cd /etc/kube-ration && ${script}`]);
    const probe = await startProbe(calm);
    const pages = (await sh('ls neighbours')).trim().split('\n');
    assert.equal(pages.length, 2);
    for (const file of ['limits', 'new', ...pages.map((page) => `neighbours/${page}`)])
      await assert.rejects(sh(`echo >${file}`), /Read-only file system|Permission denied/);

    for (const damage of ['cat /mnt/programs/probe', 'true']) {
      await sh(`${damage} >page && ${damage} >ledger`);
      await probe.do('work null 20 1', 'take plain 100', 'free');
    }
    await node.agent.ready();
  });

  it("ends a process that takes a neighbour's memory, and neither a container at its cap nor one with no share", async () => {
    const { lab, driver, agent } = node;
    const onFirst = { 'kube-ration.io/gpu-uuid': driver.gpus[0].uuid };
    const [greedy, calm] = await Promise.all([
      startPod(gpu(30, CAP_MIB / 256), onFirst),
      startPod(gpu(30, 160), onFirst),
    ]);
    const probe = await startProbe(greedy);
    await assert.rejects(lab.exec(greedy, 'main', holdCommand(70_000)), { status: 137 });
    await node.eventOf(greedy, 'GpuProcessKilled', /which held 70000 MiB/);
    await node.eventOf(calm, 'GpuMemoryReclaimed', /freed 70000 MiB/);
    await freeBecomes(probe, ROOM_MIB);
    await probe.do(`take plain ${ROOM_MIB}`, 'module 700');

    const stranger = spawn(driver.holder, ['--hold', '60000'], { stdio: ['ignore', 'pipe', 'inherit'] });
    probes.push(stranger);
    await once(stranger.stdout, 'data');
    await node.eventOf(calm, 'GpuMemoryUnavailable', /MiB less than its pods were granted/);
    const stateOf = async ({ metadata }) =>
      samples(await agent.metrics(), 'ration_gpu_share_state', { pod: metadata.name })[0].labels.reason;
    await eventually(async () => assert.equal(await stateOf(calm), 'MemoryUnavailable'));
    await eventually(async () => {
      const [first] = (await lab.get(reportObject(lab.nodeName))).status.zones.flatMap(({ gpus }) => gpus);
      // The stranger and the overhead, less the headroom, rounded so that whole units remain.
      assert.equal(first.occupiedMemory, '60448Mi');
    }, lab.patience);
    // By its bookings the first GPU is the tighter fit.
    assert.equal(await node.gpuOf(await startPod(gpu(30, 8))), driver.gpus[1].uuid);

    assert.equal(stranger.signalCode, null);
    stranger.kill();
    await eventually(async () => assert.equal(await stateOf(calm), 'Granted'));
    await node.eventOf(calm, 'GpuMemoryAvailable', /there again/);
    await (await startProbe(calm)).do(`take plain ${160 * 256 - CONTEXT_MIB}`);
    assert.equal(await probe.freeMib(), 0);
  });
});

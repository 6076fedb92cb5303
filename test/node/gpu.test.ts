import assert from 'node:assert/strict';
import { CriClient } from '../../shared/cri/index.ts';
import { gpu, MIB, UNIT } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { holdCommand, HOLDER } from '../fake-driver/build.ts';
import { sampleValue } from '../samples.ts';
import { useGpuNode } from './gpu-node.ts';

const variables = (text) =>
  Object.fromEntries(
    text
      .trim()
      .split('\n')
      .map((line) => line.split('=')),
  );
const containerId = (pod) => pod.status.containerStatuses[0].containerID;
const USED = 'ration_gpu_container_memory_used_bytes';

describe('ration gpu on a real node', () => {
  const node = useGpuNode();

  const tenants = async () =>
    (await node.status()).gpus.flatMap(({ uuid, tenants }) => tenants.map((each) => ({ ...each, uuid })));
  const { eventOf } = node;

  it('lets two pods share a GPU, and shows the host pids and the memory of each', async () => {
    const { lab, agent } = node;
    const [one, two] = await Promise.all([
      node.start({ name: 'one', limits: gpu(30, 8), command: holdCommand(1000) }),
      node.start({
        name: 'two',
        limits: gpu(50, 16),
        script: `${HOLDER} --hold 700 & exec ${HOLDER} --hold 2000`,
      }),
    ]);
    const seen = await eventually(async () => {
      const found = (await tenants()).sort((a, b) => a.pod.localeCompare(b.pod));
      assert.deepEqual(
        found.map(({ memoryUsedBytes }) => memoryUsedBytes / MIB),
        [1000, 2700],
      );
      return found;
    });
    assert.equal(seen[0].uuid, seen[1].uuid);
    for (const [index, pod] of [one, two].entries()) {
      const { stdout } = await lab.ration(['pids', containerId(pod)]);
      assert.deepEqual(seen[index].pids, stdout.trim().split('\n').map(Number));
      for (const pid of seen[index].pids)
        assert.match(await lab.run(['cat', `/proc/${pid}/cmdline`]), /--hold/);
    }

    const metrics = await agent.metrics();
    assert.equal(
      sampleValue(metrics, USED, { pod: 'one', container: 'main', gpu: seen[0].uuid }),
      1000 * MIB,
    );
    assert.equal(sampleValue(metrics, USED, { pod: 'two' }), 2700 * MIB);
    const { stdout } = await lab.ration(['status', '--state-dir', agent.stateDir]);
    assert.match(stdout, new RegExp(`/two +main +50% +\\S+ +4096Mi +2700Mi +${seen[1].pids.join(',')}\n`));
    await eventOf(one, 'GpuShareGranted', /30% and 2048 MiB of GPU-/);

    await lab.delete(one);
    await eventually(async () => assert.doesNotMatch(await agent.metrics(), /pod="one"/));
  });

  it('gives each of 30 pods created at once exactly its own amount', async () => {
    const show = 'echo $RATION_GPU_CORE $RATION_GPU_MEMORY_BYTES $RATION_GPU_UUIDS';
    const initMemory = (index) => (index % 2 === 0 ? 33 + index / 5 : 3);
    const pods = await Promise.all(
      Array.from({ length: 30 }, (_, index) =>
        node.create({
          name: `burst-${index}`,
          limits: gpu(5, index + 3),
          script: `${show}; exec ${HOLDER} --hold ${index + 1}`,
          initContainers: index % 5 === 0 ? [{ script: show, limits: gpu(5, initMemory(index)) }] : [],
        }),
      ),
    );
    for (const pod of pods) await node.lab.waitRunning(pod, { timeoutMs: 180_000, intervalMs: 500 });

    const seen = await eventually(async () => {
      const found = (await tenants()).filter(({ role }) => role === 'app');
      assert.equal(found.filter(({ pids }) => pids.length === 1).length, 30);
      return found;
    });
    for (const [index, pod] of pods.entries()) {
      const { uuid, memoryUsedBytes } = seen.find(({ podUid }) => podUid === pod.metadata.uid);
      assert.equal((await node.lab.logs(pod)).split('\n')[0], `5 ${(index + 3) * UNIT} ${uuid}`);
      assert.equal(memoryUsedBytes, (index + 1) * MIB);
      if (index % 5 === 0)
        assert.match(await node.lab.logs(pod, 'init-0'), new RegExp(`^5 ${initMemory(index) * UNIT} GPU-`));
    }
    for (const each of (await node.status()).gpus) {
      assert.ok(each.coreGranted <= 100 && each.memoryGrantedBytes <= each.memoryBytes);
    }
  });

  it('gives a whole GPU and no other to a container with no root and a read-only file system', async () => {
    const { lab } = node;
    const securityContext = { runAsUser: 1000, readOnlyRootFilesystem: true };
    const env = [{ name: 'NVIDIA_VISIBLE_DEVICES', value: 'all' }];
    const [shared, whole] = await Promise.all([
      node.start({ limits: gpu(10, 4) }),
      node.start({ containers: [{ limits: gpu(100), securityContext, env, command: holdCommand(70_000) }] }),
    ]);
    const seen = variables(await lab.exec(whole, 'main', ['env']));
    const own = node.driver.gpus.find(({ uuid }) => uuid === seen.RATION_GPU_UUIDS);
    assert.equal(seen.RATION_GPU_CORE, '100');
    assert.equal(seen.RATION_GPU_MEMORY_BYTES, String((80 * 1024 - 480 - 256) * MIB));
    assert.equal(seen.NVIDIA_VISIBLE_DEVICES, 'void');
    assert.notEqual(variables(await lab.exec(shared, 'main', ['env'])).RATION_GPU_UUIDS, own.uuid);

    const nodes = (await lab.exec(whole, 'main', ['ls', '/dev'])).match(/nvidia\S*/g);
    assert.deepEqual(nodes.sort(), ['nvidia-uvm', 'nvidia-uvm-tools', `nvidia${own.minor}`, 'nvidiactl']);
    await assert.rejects(lab.exec(whole, 'main', holdCommand(1, 1)), /there is no GPU 1/);
    await lab.exec(whole, 'main', [
      'test',
      '-r',
      '/usr/lib64/libnvidia-ml.so.1',
      '-a',
      '-d',
      '/etc/kube-ration',
    ]);
  });

  it('refuses a bad request with an Event, a metric and a status line, and starts the next pod', async () => {
    const bad = await node.create({ name: 'bad', limits: gpu(150, 4) });
    await eventOf(bad, 'GpuShareRefused', /InvalidCore: container "main" asks for 150/);
    await eventOf(bad, 'Failed', /InvalidCore/);
    await node.start({ limits: gpu(20, 4) });

    assert.equal((await node.lab.get(bad)).status.phase, 'Pending');
    const labels = { pod: 'bad', state: 'invalid', reason: 'InvalidCore' };
    assert.equal(sampleValue(await node.agent.metrics(), 'ration_gpu_share_state', labels), 1);
    const { stdout } = await node.lab.ration(['status', '--state-dir', node.agent.stateDir]);
    assert.match(stdout, /\/bad +invalid +InvalidCore/);
  });

  it('starts a pod that had no room once a share is freed', async () => {
    const [first] = await Promise.all([1, 2].map(() => node.start({ limits: gpu(60, 4) })));
    const freed = variables(await node.lab.exec(first, 'main', ['env'])).RATION_GPU_UUIDS;
    const waiting = await node.create({ limits: gpu(60, 4) });
    await eventOf(waiting, 'GpuShareRefused', /NoRoom: .*core 40, memory 313.*core 40, memory 313/);

    await node.lab.delete(first);
    await node.lab.waitRunning(waiting);
    assert.equal(variables(await node.lab.exec(waiting, 'main', ['env'])).RATION_GPU_UUIDS, freed);
  });

  it('keeps the room of a pod with a slow init container while later pods arrive', async () => {
    const { lab } = node;
    const gate = { script: 'until [ -e /tmp/go ]; do sleep 0.2; done' };
    const slow = await node.create({ name: 'slow', limits: gpu(60, 4), initContainers: [gate] });
    await eventOf(slow, 'GpuShareGranted', /60% and 1024 MiB/);
    const [booked] = await tenants();
    await node.start({ limits: gpu(60, 4) });
    const late = await node.create({ limits: gpu(60, 4) });
    await eventOf(late, 'GpuShareRefused', /NoRoom: .*core 40, memory 313.*core 40, memory 313/);

    // The command may be killed with the container, which ends as soon as it sees the file.
    await eventually(async () => {
      await lab.exec(slow, 'init-0', ['touch', '/tmp/go']).catch(() => undefined);
      assert.ok((await lab.get(slow)).status.initContainerStatuses[0].state.terminated);
    }, lab.patience);
    await lab.waitRunning(slow);
    assert.equal(await node.gpuOf(slow), booked.uuid);
    assert.equal((await lab.get(late)).status.phase, 'Pending');
  });

  it('places a pod where its annotation says, and keeps it there when its container restarts', async () => {
    const { uuid } = node.driver.gpus[1];
    const pod = await node.create({
      annotations: { 'kube-ration.io/gpu-uuid': uuid },
      limits: gpu(30, 4),
      volumes: { kept: { emptyDir: {} } },
      script: `echo $RATION_GPU_UUIDS >> /mnt/kept/runs; [ $(wc -l < /mnt/kept/runs) = 2 ] && exec ${HOLDER} --hold 1`,
    });
    await eventually(
      async () => {
        assert.equal(await node.lab.exec(pod, 'main', ['cat', '/mnt/kept/runs']), `${uuid}\n${uuid}\n`);
      },
      { ...node.lab.patience, intervalMs: 500 },
    );
  });

  it('keeps replicas that spread on different GPUs through a rolling update', async () => {
    const { lab } = node;
    const namespace = `${node.namespace}`;
    // By room alone, both replicas would go to the other GPU.
    const ballast = await node.create({ limits: gpu(40, 4) });
    await eventOf(ballast, 'GpuShareGranted', /40%/);
    const labels = { app: 'server' };
    const annotations = { 'kube-ration.io/gpu-placement': 'spread' };
    const template = { metadata: { labels, annotations }, spec: lab.pod({ limits: gpu(10, 4) }).spec };
    await lab.api('POST', `/apis/apps/v1/namespaces/${namespace}/deployments`, {
      metadata: { name: 'server' },
      spec: { replicas: 2, selector: { matchLabels: labels }, template },
    });
    const replicasAfter = (earlier) =>
      eventually(async () => {
        const found = (await tenants()).filter(({ pod }) => pod.startsWith('server-'));
        assert.deepEqual(
          found.map(({ pod }) => earlier.some((old) => old.pod === pod)),
          [false, false],
        );
        return found;
      }, lab.patience);

    const old = await replicasAfter([]);
    assert.notEqual(old[0].uuid, old[1].uuid);
    await lab.kubectl(['rollout', 'restart', '-n', namespace, 'deployment/server']);
    const updated = await replicasAfter(old);
    assert.notEqual(updated[0].uuid, updated[1].uuid);
    await lab.kubectl(['delete', '-n', namespace, 'deployment/server']);
  });

  it('restores an emptied spec and deleted limits before the container restarts', async () => {
    const { lab, agent } = node;
    const pod = await node.start({ limits: gpu(30, 4), script: 'until [ -e /tmp/end ]; do sleep 0.2; done' });
    const uuid = await node.gpuOf(pod);
    await lab.run([
      'sh',
      '-c',
      'truncate -s 0 /var/run/cdi/kube-ration-*; rm "$0"/gpu/limits/*/limits',
      agent.stateDir,
    ]);
    // The command may be killed with the container.
    await lab.exec(pod, 'main', ['touch', '/tmp/end']).catch(() => undefined);
    await eventually(async () => {
      assert.equal((await lab.get(pod)).status.containerStatuses[0].restartCount, 1);
      assert.equal(await node.gpuOf(pod), uuid);
    }, lab.patience);
    assert.match(await lab.exec(pod, 'main', ['cat', '/etc/kube-ration/limits']), /^core 30$/m);
  });

  it('frees the share of a pod that has run to its end', async () => {
    const job = await node.create({ limits: gpu(200), restartPolicy: 'Never', command: [HOLDER, '-L'] });
    await node.lab.waitSucceeded(job);
    assert.deepEqual(
      (await node.lab.logs(job)).match(/GPU-[\w-]+/g),
      node.driver.gpus.map(({ uuid }) => uuid),
    );
    await eventually(async () => assert.deepEqual(await tenants(), []));

    const cri = new CriClient();
    const hasSandbox = async (filter) =>
      (await cri.listPods(filter)).some(({ uid }) => uid === job.metadata.uid);
    await eventually(async () =>
      assert.deepEqual([await hasSandbox(), await hasSandbox({ ready: true })], [true, false]),
    ).finally(() => cri.close());
  });
});

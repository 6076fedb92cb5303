import assert from 'node:assert/strict';
import { join } from 'node:path';
import { gpu, MIB } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver, HOLDER } from '../fake-driver/build.ts';
import { samples, sampleValue } from '../samples.ts';
import { podSlice } from './pod-slice.ts';
import { Vm } from './vm.ts';

/**
 * The holder goes past the stand-in. The first instruction asks for more than the share of 2,048 MiB; then two
 * processes fill it, and a third asks for one more. The container ends when told to.
 */
const GREEDY = `
  ${HOLDER} --hold 2049
  mkfifo /tmp/held
  for mib in 2000 48 1; do ${HOLDER} --hold $mib >/tmp/held 2>&1 & head -n 1 /tmp/held; done
  until [ -e /tmp/end ]; do sleep 1; done`;

describe('a GPU pod on cgroup v2 under systemd', () => {
  const vm = Vm.current();
  let namespace, agent, pod, containerId;
  /** The host pids of the container's two processes, and of the one that holds GPU memory. */
  let pids, holder;

  const numbers = (text) => text.trim().split('\n').map(Number);

  before(async () => {
    namespace = await vm.namespace();
    const driver = await buildFakeDriver(join(vm.paths.tmp, 'driver'), '2x80Gi', { version: '615.71.09' });
    await vm.upload(driver.root);
    // Polls are so rare that only the hook can have set a limit.
    const flags = ['--driver-root', driver.root, '--driver-memory-limit', '--sample-seconds', '3600'];
    agent = await vm.startAgent('gpu', flags);
    await agent.ready();
    pod = await vm.startPod({
      name: 'tenant',
      namespace,
      limits: gpu(30, 8),
      script: `${HOLDER} --hold 1000 & exec sleep 987654`,
    });
    containerId = pod.status.containerStatuses[0].containerID;
    const find = async (pattern) => Number(await vm.run(['pgrep', '--full', pattern]));
    holder = await eventually(() => find(`^${HOLDER} --hold`), vm.patience);
    pids = [await eventually(() => find('^sleep 987654'), vm.patience), holder];
  });

  after(async () => {
    await namespace?.delete();
    await agent?.stop();
  });

  it("has the processes of its container's scope listed by ration pids", async () => {
    const id = containerId.replace('containerd://', '');
    assert.equal(
      await vm.read(`/proc/${holder}/cgroup`),
      `0::${podSlice(pod).dir.replace('/sys/fs/cgroup', '')}/cri-containerd-${id}.scope\n`,
    );
    const { status, stdout, stderr } = await vm.ration(['pids', containerId]);
    assert.equal(status, 0, stderr);
    assert.deepEqual(numbers(stdout), pids);
  });

  it('has its GPU process and memory joined to its container by ration gpu', async () => {
    await eventually(async () => {
      const labels = { pod: 'tenant', container: 'main' };
      assert.equal(
        sampleValue(await agent.metrics(), 'ration_gpu_container_memory_used_bytes', labels),
        1000 * MIB,
      );
    }, vm.patience);
    const { stdout } = await vm.ration(['status', '--state-dir', agent.stateDir, '-o', 'json']);
    const { gpus } = JSON.parse(stdout).agents[0].status;
    const tenants = gpus.flatMap(({ tenants }) => tenants);
    assert.deepEqual(
      tenants.map(({ podUid, container, pids }) => ({ podUid, container, pids })),
      [{ podUid: pod.metadata.uid, container: 'main', pids: [holder] }],
    );
    assert.deepEqual(
      gpus.flatMap(({ strangers }) => strangers),
      [],
    );
  });

  it('is refused by the driver past the stand-in, from its first instruction and after a restart', async () => {
    const greedy = await vm.startPod({
      name: 'greedy',
      namespace,
      limits: gpu(30, 8),
      script: GREEDY,
      restartPolicy: 'Always',
    });
    const expectCapped = (restarts) =>
      eventually(async () => {
        const [{ restartCount, state }] = (await vm.get(greedy)).status.containerStatuses;
        assert.deepEqual([restartCount, Object.keys(state)], [restarts, ['running']]);
        assert.deepEqual(
          (await vm.logs(greedy, 'main'))
            .replace(/ on GPU-\S+/g, '')
            .trim()
            .split('\n')
            .sort(),
          [
            'holding 2000 MiB',
            'holding 48 MiB',
            'nvidia-smi: cannot hold 1 MiB: out of memory',
            'nvidia-smi: cannot hold 2049 MiB: out of memory',
          ],
        );
      }, vm.patience);

    await expectCapped(0);
    await vm.exec(greedy, 'main', ['touch', '/tmp/end']).catch(() => undefined);
    await expectCapped(1);

    const states = samples(await agent.metrics(), 'ration_gpu_container_driver_limit_state', {
      pod: 'greedy',
    });
    assert.deepEqual(
      states.map(({ labels }) => labels.reason),
      ['Applied'],
    );
  });
});

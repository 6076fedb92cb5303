import assert from 'node:assert/strict';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { allowed, bornWith, CPUS, gpuWitness, movesTo, NUMA_EXCLUSIVE, witness } from '../node/pinning.ts';
import { Vm } from './vm.ts';

/** The fake driver's two GPUs have the addresses of two of the guest's disks. */
const numaFile = (index) => `/sys/bus/pci/devices/0000:00:0${6 + index}.0/numa_node`;

describe('exclusive CPUs on two NUMA nodes, on cgroup v2 under systemd', () => {
  const vm = Vm.current();
  let namespace, agent;

  before(async () => {
    namespace = await vm.namespace();
    const driver = await buildFakeDriver(join(vm.paths.tmp, 'numa-driver'), '2x80Gi');
    await vm.upload(driver.root);
    for (const node of [0, 1]) {
      const cover = 'echo "$0" >"$1" && mount --bind "$1" "$2"';
      await vm.run(['sh', '-c', cover, String(node), join(vm.scratch, `numa-${node}`), numaFile(node)]);
    }
    agent = await vm.startAgent('gpu', ['--driver-root', driver.root, '--cpu-policy', 'exclusive']);
    await agent.ready();
  });

  after(async () => {
    await namespace?.delete();
    await agent?.stop();
    await vm.run(['umount', numaFile(0), numaFile(1)]);
  });

  it("gives a container the CPU and the memory of its GPU's node, and of no other", async () => {
    const { stdout } = await vm.ration(['status', '--state-dir', agent.stateDir, '-o', 'json']);
    const { gpus } = JSON.parse(stdout).agents[0].status;
    assert.deepEqual(
      gpus.map(({ numaNode }) => numaNode),
      [0, 1],
    );
    const on = (node, more) => ({ [CPUS]: '1', 'kube-ration.io/gpu-uuid': gpus[node].uuid, ...more });
    const told = (pod, pattern) =>
      eventually(
        async () => assert.match((await vm.events(pod)).map(({ message }) => message).join('\n'), pattern),
        vm.patience,
      );

    // Node 0 has only the reserved CPU, and the free one on node 1 is not taken in its place.
    const far = await vm.create(vm.pod({ namespace, annotations: on(0), containers: [gpuWitness()] }));
    await told(far, /ExceedsNode: .*NUMA node 0, where its GPU is, has 0/);
    await vm.delete(far);

    const annotations = on(1, { [NUMA_EXCLUSIVE]: 'true' });
    const pod = await vm.startPod({ namespace, annotations, containers: [gpuWitness(), witness] });
    assert.deepEqual(await bornWith(vm, pod), { cpus: '1', mems: '1' });
    assert.deepEqual(await bornWith(vm, pod, 'main-1'), { cpus: '0', mems: '0-1' });
    const anonymous = (await vm.exec(pod, 'main', ['grep', '-E', 'heap|stack', '/proc/1/numa_maps'])).trim();
    assert.deepEqual([...new Set(anonymous.match(/\bN\d(?==)/g))], ['N1']);

    await vm.run(['systemctl', 'daemon-reload']);
    assert.deepEqual(await allowed(vm, pod), { cpus: '1', mems: '1' });

    const rival = await vm.create(vm.pod({ namespace, annotations: on(1), containers: [gpuWitness()] }));
    await told(rival, /NumaNodeTaken: a numa-exclusive pod has NUMA node 1/);
    await vm.delete(rival);

    await vm.annotate(pod, { [CPUS]: null, [NUMA_EXCLUSIVE]: null });
    await movesTo(vm, pod, '0-1', 'main-1');
    await eventually(
      async () => assert.deepEqual(await allowed(vm, pod), { cpus: '0-1', mems: '0-1' }),
      vm.patience,
    );
  });
});

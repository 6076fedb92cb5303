import assert from 'node:assert/strict';
import { NvmlClient } from '../../dist/device-plugin/devices/nvml-client.js';
import { gpu, MIB } from '../device-plugin/gpu-pod.ts';
import { useSimulatedNode } from '../device-plugin/simulated-node.ts';
import { eventually } from '../eventually.ts';
import { useScratch } from '../scratch.ts';
import { holdWithSpec } from './cuda-holder.ts';
import { nvidiaSmi } from './nvidia-smi.ts';
import { findDriver, NVML_TIMEOUT_MS } from './real-driver.ts';

const PATIENCE = { timeoutMs: 30_000, intervalMs: 250 };

/** nvidia-smi rounds to whole numbers, and a reading may move between its look and ours. */
function assertNear(what, ours, theirs, tolerance) {
  assert.ok(
    Math.abs(ours - Number(theirs)) <= tolerance,
    `${what}: we read ${ours}, and nvidia-smi ${theirs}`,
  );
}

describe("this machine's NVIDIA driver", () => {
  let driver, smi;
  before(async () => {
    driver = await findDriver();
    smi = nvidiaSmi(driver);
  });

  describe('through the NVML binding', () => {
    it('has the GPUs that nvidia-smi lists, with their names, addresses and memory', async () => {
      const listed = await smi.gpus(
        'index',
        'name',
        'pci.bus_id',
        'driver_version',
        'memory.total',
        'memory.reserved',
      );
      assert.equal(driver.gpus.length + driver.leftOut.length, listed.length);
      for (const { uuid, index, model, busId, minor, memoryBytes, reservedBytes } of driver.gpus) {
        const theirs =
          listed.find((row) => row.uuid === uuid) ?? assert.fail(`nvidia-smi does not list ${uuid}`);
        assert.deepEqual(
          [index, model, busId, driver.driverVersion, minor],
          [
            Number(theirs.index),
            theirs.name,
            theirs['pci.bus_id'],
            theirs.driver_version,
            await smi.minorOf(uuid),
          ],
        );
        assertNear('total memory', (memoryBytes + reservedBytes) / MIB, theirs['memory.total'], 1);
        assertNear('reserved memory', reservedBytes / MIB, theirs['memory.reserved'], 1);
      }
    });

    it('has the readings that nvidia-smi shows', async () => {
      const client = new NvmlClient(driver.nvml);
      await client.inventory(NVML_TIMEOUT_MS);
      await eventually(async () => {
        const samples = await client.sample(
          driver.gpus.map(({ uuid }) => uuid),
          NVML_TIMEOUT_MS,
        );
        const listed = await smi.gpus('memory.used', 'temperature.gpu', 'power.draw');
        for (const sample of samples) {
          assert.equal(sample.error, undefined);
          const theirs = listed.find(({ uuid }) => uuid === sample.uuid);
          assertNear('used memory', sample.usedBytes / MIB, theirs['memory.used'], 2);
          for (const [field, ours, tolerance] of [
            ['temperature.gpu', sample.temperatureCelsius, 2],
            ['power.draw', sample.powerWatts, 15],
          ]) {
            if (theirs[field].includes('N/A')) assert.equal(ours, null);
            else assertNear(field, ours, theirs[field], tolerance);
          }
        }
      }, PATIENCE).finally(() => client.close());
    });
  });

  describe('under the agent, with fakes for Kubernetes and cgroups', () => {
    const node = useSimulatedNode();
    const scratch = useScratch();

    async function startHolding(name, mib) {
      const pod = await node.admit(name, gpu(10, 8));
      const container = await node.kubelet.start(pod);
      const root = scratch.dir();
      const holder = await holdWithSpec(root, container, mib);
      scratch.defer(holder.stop);
      node.tree.container(node.runtime, pod, 'main', [holder.pid]);
      const uuid = container.env.RATION_GPU_UUIDS;
      assert.equal(holder.line, `holding ${mib} MiB on ${uuid} with ${root}/usr/lib64/libcuda.so.1\n`);
      return { ...holder, name, mib, uuid };
    }
    const tenants = async () => (await node.status()).gpus.flatMap((each) => each.tenants);

    it("runs CUDA on a spec's libraries, and joins each process to its container", async () => {
      node.agent = await node.launch({ driverRoot: driver.root, hostRoot: '/' });
      await node.agent.launched;
      await node.ready();
      const holders = [await startHolding('small', 256), await startHolding('large', 768)];

      await eventually(async () => {
        const [ours, theirs] = [await tenants(), await smi.processes()];
        for (const { name, pid, mib, uuid } of holders) {
          const row = theirs.find((each) => Number(each.pid) === pid && each.gpu_uuid === uuid);
          assert.ok(
            row,
            `nvidia-smi does not list pid ${pid}; in a container, run with the host's pid namespace`,
          );
          const { pids, memoryUsedBytes } = ours.find(({ pod }) => pod === name);
          assert.deepEqual(pids, [pid]);
          assert.ok(
            memoryUsedBytes >= mib * MIB,
            `${name} holds ${mib} MiB, and is shown with ${memoryUsedBytes} bytes`,
          );
          assertNear(`the memory of ${name}`, memoryUsedBytes / MIB, row.used_memory, 2);
        }
      }, PATIENCE);

      await holders[0].stop();
      await eventually(
        async () =>
          assert.deepEqual(
            (await tenants()).flatMap(({ pids }) => pids),
            [holders[1].pid],
          ),
        PATIENCE,
      );
    });
  });
});

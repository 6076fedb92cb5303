import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  copyFileSync,
  existsSync,
  openSync,
  closeSync,
  fstatSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { cc } from '../cc.ts';
import { useFakeDriver } from '../device-plugin/driver-copy.ts';
import { claimSource, podWithVolumes } from '../fakes/storage.ts';
import { GPUS, soon, useFakeNode } from './fake-node.ts';
import { assertExtends, assertKept } from './names.ts';
import { restore, ROOT, STORED, storedJson, storedLayout } from './stored-node.ts';

const MIB = 2 ** 20;
const WRITE_BPS = 'kube-ration.io/write-bps';
const SPECS = storedLayout().filter(({ path }) => /^cdi\/./.test(path));
const editsIn = (file) => JSON.parse(readFileSync(file, 'utf8')).devices[0].containerEdits;
const hostPathOf = ({ mounts }, path) => mounts.find(({ containerPath }) => containerPath === path).hostPath;
const byPod = (items) => items.toSorted((a, b) => a.pod.localeCompare(b.pod));

/** The part of the GPU agent's status that its files decide. */
function savedPart({ gpus, shares, cpus }) {
  return {
    gpus: gpus.map(({ uuid, healthy, fault, coreFree, memoryFreeBytes, tenants }) => ({
      ...{ uuid, healthy, fault, coreFree, memoryFreeBytes },
      tenants: tenants.map((tenant) => {
        const { namespace, pod, podUid, container, role, core, coreLimit, memoryGrantedBytes } = tenant;
        return { namespace, pod, podUid, container, role, core, coreLimit, memoryGrantedBytes };
      }),
    })),
    shares: byPod(shares).map(({ podUid, state, reason }) => ({ podUid, state, reason })),
    pins: cpus.pods.map(({ podUid, state, pins }) => ({ podUid, state, pins })),
    defaultCpus: cpus.exclusive.defaultCpus,
  };
}

describe("the files that the release's GPU agent wrote", function () {
  this.timeout(120_000);
  const installDriver = useFakeDriver(GPUS);
  const released = storedJson('printed/status.json').agents.find(({ agent }) => agent === 'gpu').status;

  /** Restores the node, with its containers running. */
  function restoreGpuNode(node, without) {
    const driver = installDriver(node.driverRoot);
    // Nothing loads libcuda here, so any library will do.
    const libcuda = join(dirname(driver.nvml), `libcuda.so.${driver.version}`);
    copyFileSync(driver.nvml, libcuda);
    symlinkSync(basename(libcuda), join(dirname(libcuda), 'libcuda.so.1'));
    const pods = restore(node, without);
    const records = Object.fromEntries(
      ['pinned', 'share', 'whole'].map((name) => [name, node.run(pods[name])]),
    );
    return { driver, pods, records };
  }
  const start = (node, ...args) =>
    node.start('gpu', ['--cpu-policy', 'exclusive', '--sample-seconds', '1', ...args]);
  const assertSameStatus = (agent) =>
    soon(async () => assertExtends(savedPart(await agent.status()), savedPart(released)));

  describe('all together', () => {
    let node, agent, driver, pods, records, folder, mounted;
    const storedEdits = (path) =>
      JSON.parse(JSON.stringify(editsIn(join(STORED, 'node', path))).replaceAll(ROOT, node.dir));

    useFakeNode(async (fakeNode) => {
      node = fakeNode;
      ({ driver, pods, records } = restoreGpuNode(node));
      const edits = SPECS.map(({ path }) => storedEdits(path));
      folder = hostPathOf(
        edits.find(({ env }) => env.includes('RATION_GPU_CORE=30')),
        '/etc/kube-ration',
      );
      // As a bind mount does, a descriptor keeps its file, so no other file can get that inode.
      mounted = edits
        .flatMap(({ mounts }) => mounts)
        .map(({ hostPath }) => ({ hostPath, fd: openSync(hostPath) }));
      node.defer(() => mounted.forEach(({ fd }) => closeSync(fd)));
      agent = await start(node);
    });

    it('give the same shares, pins and faults', async () => {
      await assertSameStatus(agent);
      await soon(() =>
        assert.deepEqual([records.pinned.cpus, records.share.cpus], ['5,13', '0-4,6-12,14-15']),
      );
    });

    it("are read and written as the release's stand-in does", async () => {
      const reader = join(node.dir, 'read-limits');
      await cc(reader, [new URL('read-limits.c', import.meta.url)]);
      const reads = (limits) =>
        soon(() =>
          assert.deepEqual(JSON.parse(execFileSync(reader, { cwd: folder, encoding: 'utf8' })), limits),
        );
      const limits = {
        memory: 2048 * MIB,
        context: 518 * MIB,
        unseen: 0,
        generation: 0,
        core: 30,
        coreLimit: 55,
        page: basename(folder),
      };
      node.api.annotate(pods.share, { 'kube-ration.io/gpu-core-limit': '55' });
      await reads(limits);

      // The stored ledger holds a context and 100 MiB. Its generation is the second of its 64-bit numbers.
      const ledger = readFileSync(join(folder, 'ledger'));
      writeFileSync(join(folder, 'ledger'), Buffer.from(ledger).fill(7, 8, 9), { flag: 'r+' });
      const holder = spawn(driver.holder, ['--hold', '700', '1'], { stdio: ['ignore', 'pipe', 'inherit'] });
      node.defer(() => holder.kill());
      await once(holder.stdout, 'data');
      node.tree.process(holder.pid, records.share.cgroupsPath);
      await reads({ ...limits, unseen: (700 - 518 - 100) * MIB, generation: 7 });

      node.api.annotate(pods.share, { 'kube-ration.io/gpu-core-limit': '80' });
      holder.kill();
      await reads({ ...limits, coreLimit: 80 });
      writeFileSync(join(folder, 'ledger'), ledger, { flag: 'r+' });
    });

    it('stay in place for running containers, with their modes, and each spec still gives the same', async () => {
      await assertSameStatus(agent);
      for (const { hostPath, fd } of mounted)
        assert.equal(statSync(hostPath).ino, fstatSync(fd).ino, hostPath);
      for (const { path, mode } of storedLayout().filter(({ path }) =>
        /^state\/gpu\/\w+[\w-]*\//.test(path),
      )) {
        assert.equal(statSync(join(node.dir, path)).mode & 0o777, mode, path);
        if (/\/ledger$|\/pages\/.*[^/]$/.test(path) && existsSync(join(STORED, 'node', path)))
          assert.deepEqual(
            readFileSync(join(node.dir, path)),
            readFileSync(join(STORED, 'node', path)),
            path,
          );
      }
      for (const { path } of SPECS) assertExtends(editsIn(join(node.dir, path)), storedEdits(path));
    });

    it('are shown by ration cpu-state', async () => {
      const file = join(STORED, 'node/state/gpu/cpus.json');
      const printed = JSON.parse(await node.ration('cpu-state', file, '-o', 'json'));
      assertExtends(printed, { ...storedJson('printed/cpu-state.json'), file });
    });
  });

  // Either of the two tells where each container is, so each would hide that the other was not read.
  for (const [what, without] of [
    ['placements', /^cdi\/./],
    ['CDI specs', /placements/],
  ]) {
    describe(`with only the ${what} to tell where containers are`, () => {
      let node, agent;
      useFakeNode(async (fakeNode) => {
        restoreGpuNode((node = fakeNode), without);
        agent = await start(node, '--linker-hook=false');
      });

      it('give the same shares, under the CDI names that kubelet has saved', async () => {
        await assertSameStatus(agent);
        for (const { path } of SPECS) {
          const [today, stored] = [node.dir, join(STORED, 'node')].map((dir) =>
            JSON.parse(readFileSync(join(dir, path))),
          );
          const [{ name, containerEdits }] = stored.devices;
          const { env, deviceNodes } = containerEdits;
          assertExtends(today, { kind: stored.kind, devices: [{ name, containerEdits: { deviceNodes } }] });
          assertKept(env, today.devices[0].containerEdits.env);
        }
      });
    });
  }
});

describe("the state that the release's sidecar wrote", function () {
  this.timeout(120_000);
  let node, pods;

  useFakeNode(async (fakeNode) => {
    node = fakeNode;
    pods = restore(node);
    for (const name of ['by-pod', 'by-class', 'steady']) node.runWithVolume(pods[name]);
    writeFileSync(node.ioMaxFile(pods.steady), '7:1 rbps=max wbps=5000000 riops=max wiops=max\n');
    node.api.annotate(pods.steady, { [WRITE_BPS]: null });
    await node.start('blkio');
  });

  it('has the limits that it owns, so one that is no longer asked for is lifted', () =>
    node.holds(pods.steady, ''));

  it('has the last good value of a pod, a class and a claim', async () => {
    await node.holds(pods['by-pod'], '7:1 wbps=2000000');
    await node.holds(pods['by-class'], '7:1 wbps=3000000');
    const volumes = { data: claimSource('by-claim') };
    const successor = podWithVolumes({
      name: 'by-claim',
      nodeName: 'node',
      uid: crypto.randomUUID(),
      volumes,
    });
    node.runWithVolume(successor);
    await node.holds(node.api.put(successor), '7:1 wbps=4000000');
  });

  it('has the Events that were sent, so none is repeated', async () => {
    await node.holds(pods['by-pod'], '7:1 wbps=2000000');
    node.api.annotate(pods['by-pod'], { [WRITE_BPS]: null });
    const reasons = () => node.api.events(pods['by-pod']).map(({ reason }) => reason);
    await soon(() => assert.ok(reasons().includes('IoLimitLifted')));
    assert.deepEqual(reasons(), ['IoLimitLifted']);
  });
});

describe('the NodeReport that the release wrote', () => {
  let node;
  useFakeNode((fakeNode) => restore((node = fakeNode)));

  it('gives the same ration status --cluster', async () => {
    node.api.put(storedJson('node-report.json'));
    const printed = JSON.parse(await node.ration('status', '--cluster', '-o', 'json'));
    assertExtends(printed, storedJson('printed/cluster.json'));
  });
});

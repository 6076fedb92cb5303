import assert from 'node:assert/strict';
import fs, { readFileSync, rmSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import sinon from 'sinon';
import { eventually } from '../eventually.ts';
import { runningClock } from '../fakes/running-clock.ts';
import { samples, sampleValue } from '../samples.ts';
import { useScratch } from '../scratch.ts';
import { MI, storageNode, WRITE_BPS } from './storage-node.ts';

const wbps = (mebibytes, device = '7:1') => `${device} wbps=${mebibytes * MI}`;

describe('a write of the sidecar that fails', () => {
  const scratch = useScratch();
  let clock, node, sidecar;

  async function begin(options, mode) {
    clock = runningClock(scratch);
    node = await storageNode(scratch, mode);
    sidecar = await node.start(options);
  }
  const failures = async (target) =>
    sampleValue(await sidecar.metrics(), 'ration_blkio_write_failures_total', { target });
  const warnings = (about) => node.api.events(about).filter(({ type }) => type === 'Warning');
  const conditions = async () =>
    (await sidecar.pods()).flatMap(({ volumes, problems }) => [...volumes, ...problems]);

  /** With `breakWrites` in force, makes `change`; sees the failure everywhere; mends it, and only lets time pass. */
  async function failThenMend({ breakWrites, target, code, reason }, change) {
    const [counted, warned] = [await failures(target), warnings().length];
    const mend = breakWrites();
    const pod = change();
    await eventually(async () => {
      assert.match((await conditions()).find((each) => each.reason === reason).message, new RegExp(code));
      assert.ok(samples(await sidecar.metrics(), 'ration_blkio_limit_state', { reason }).length > 0);
      const fresh = warnings().slice(warned);
      assert.match(
        fresh.find(({ involvedObject }) => involvedObject.name === pod.metadata.name).message,
        new RegExp(code),
      );
    });
    assert.ok((await failures(target)) > counted);
    mend();
    await eventually(
      async () => {
        clock.tick(1000);
        assert.ok((await conditions()).every(({ state }) => state === 'applied'));
      },
      { timeoutMs: 600_000 },
    );
    return pod;
  }

  for (const code of ['ENOSPC', 'EROFS', 'EIO']) {
    const error = () => Object.assign(new Error(`${code}: the disk is set to fail`), { code });
    const cgroupFault = (matches = () => true) => ({
      ...{ target: 'cgroup', code, reason: code === 'EROFS' ? 'KernelRefused' : 'WriteFailed' },
      breakWrites() {
        node.tree.kernel.failWith = (path, line) => matches(path, line) && code;
        return () => (node.tree.kernel.failWith = undefined);
      },
    });
    /** `step` is one system call of an atomic write. */
    const stateFault = (step) => ({
      ...{ target: 'state', code, reason: 'StateNotSaved' },
      breakWrites() {
        const { open } = fs.promises;
        const stub =
          step === 'rename'
            ? sinon.stub(fs.promises, 'rename').callsFake(() => Promise.reject(error()))
            : sinon.stub(fs.promises, 'open').callsFake(async (path, ...rest) => {
                if (!path.endsWith('.tmp')) return open(path, ...rest);
                if (step === 'open') throw error();
                return Object.assign(await open(path, ...rest), { [step]: () => Promise.reject(error()) });
              });
        const mend = () => (stub.restore(), syncBuiltinESMExports());
        syncBuiltinESMExports();
        scratch.defer(mend);
        return mend;
      },
    });

    it(`with ${code} on a cgroup shows and is retried, when a limit is set, changed, moved and lifted`, async () => {
      await begin();
      const pod = await failThenMend(cgroupFault(), () =>
        node.addPod({ annotations: { [WRITE_BPS]: '10Mi' } }),
      );
      assert.deepEqual(node.rules(pod), [wbps(10)]);
      await failThenMend(cgroupFault(), () => node.api.annotate(pod, { [WRITE_BPS]: '5Mi' }));
      assert.deepEqual(node.rules(pod), [wbps(5)]);
      await failThenMend(
        cgroupFault((_, line) => line.startsWith('7:1')),
        () => {
          node.tree.mount(node.tree.volumePath(pod, 'pv-db-0-data'), { device: '7:2' });
          return node.api.annotate(pod, { [WRITE_BPS]: '5MiB' });
        },
      );
      assert.deepEqual(node.rules(pod), [wbps(5, '7:2')]);
      await failThenMend(cgroupFault(), () => node.api.annotate(pod, { [WRITE_BPS]: null }));
      assert.deepEqual(node.rules(pod), []);
    });

    it(`with ${code} on a neighbour's share of a ceiling shows on that pod, and is retried`, async () => {
      await begin();
      const annotations = { 'kube-ration.io/max-write-bps': '10Mi' };
      node.api.put({ kind: 'StorageClass', metadata: { name: 'capped', annotations } });
      const first = node.addPod({ volumes: { data: { device: '7:1', className: 'capped' } } });
      await node.holds(first, wbps(10));
      let second;
      await failThenMend(
        cgroupFault((path) => path === node.ioMaxFile(first)),
        () => {
          second = node.addPod({ name: 'db-1', volumes: { data: { source: first.spec.volumes[0] } } });
          node.tree.mount(node.tree.volumePath(second, 'pv-db-0-data'), { device: '7:1' });
          return first;
        },
      );
      for (const pod of [first, second]) await node.holds(pod, wbps(5));
    });

    it(`with ${code} on the state shows and is retried, at each step of the write, and stops no limit`, async () => {
      await begin();
      const pod = node.addPod();
      for (const [n, step] of ['open', 'writeFile', 'sync', 'rename'].entries()) {
        const value = `${n + 2}Mi`;
        await failThenMend(stateFault(step), () => node.api.annotate(pod, { [WRITE_BPS]: value }));
        assert.deepEqual(node.rules(pod), [wbps(n + 2)]);
        assert.match(readFileSync(join(node.stateDir, 'blkio.state'), 'utf8'), new RegExp(`"${value}"`));
      }
      const [{ reason, message }] = warnings({ metadata: { name: 'here' } });
      assert.deepEqual([reason, message.includes(code)], ['IoStateNotSaved', true]);
      assert.equal((await sidecar.get('/readyz')).status, 200);
    });

    it(`with ${code} shows and is retried when a deleted state file is written again`, async () => {
      await begin({ resyncMs: 200 });
      const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' } });
      await node.said(pod, 'IoLimitApplied');
      const path = join(node.stateDir, 'blkio.state');
      await eventually(() => assert.match(readFileSync(path, 'utf8'), /"digest"/));
      await failThenMend(stateFault('open'), () => (rmSync(path), pod));
      assert.ok(readFileSync(path, 'utf8').includes(pod.metadata.uid));
    });
  }
});

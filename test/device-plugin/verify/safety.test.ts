import assert from 'node:assert/strict';
import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cc } from '../../cc.ts';
import { eventually } from '../../eventually.ts';
import { writeTree } from '../../scratch.ts';
import { gpu } from '../gpu-pod.ts';
import { useVerifiedNode } from './verified-node.ts';

/** It goes on for longer than any test. */
const LONG_RUN = ['--checks', 'tenants', '--seconds', '600'];

describe('`ration verify` on a node', function () {
  this.timeout(120_000);
  const node = useVerifiedNode('1x16Gi');
  /** Three tenants, and the process that calibrates. */
  const underWay = () => eventually(() => assert.equal(node.loads().length, 4), { timeoutMs: 60_000 });

  async function replaceLibcuda(source) {
    writeFileSync(join(node.dir, 'driver.c'), source);
    await cc(node.libcuda, ['-shared', '-fPIC', join(node.dir, 'driver.c')]);
  }

  it('refuses a GPU that a pod has or uses, unless told, and then leaves the agent and its share alone', async () => {
    await node.startAgent({ standInDir: undefined });
    const pod = await node.admit('one', gpu(30, 8));
    await node.granted('one');
    const refusal = await node.ration();
    assert.match(refusal.stderr, /^ration: GPU 0: it is allocated to a pod\. .* add --allow-busy\n$/);
    assert.deepEqual([refusal.status, refusal.stdout], [1, '']);

    const { pid } = await node.hold(pod, 1024);
    await assert.rejects(node.results({ gpus: [0] }), {
      message: RegExp(`^GPU 0: it is in use by pid ${pid}\\.`),
    });

    // The agent itself saves the usage file, on a timer.
    const files = () =>
      readdirSync(node.stateDir, { recursive: true })
        .filter((name) => !name.includes('usage.json'))
        .sort();
    const before = files();
    assert.equal((await node.ration('--allow-busy', '--checks', 'cap')).status, 0);
    assert.deepEqual(files(), before);
    await node.granted('one');
  });

  it('takes no full GPU for a cap, and no managed memory that the GPU lacks', async () => {
    await node.startAgent({ standInDir: undefined });
    await node.hold(await node.admit('one', gpu(100)), 14_200);
    const results = await node.results({ checks: ['cap'], allowBusy: true, standIn: false });
    assert.equal(results.length, 11);
    for (const { status, got, detail } of results) {
      assert.deepEqual([status, got], ['fail', null]);
      assert.match(detail, /^the GPU has \d+ MiB free, and this check needs 896$/);
    }
  });

  it('refuses a second run, and cleans up on SIGTERM', async () => {
    const { child, ended } = node.spawn(...LONG_RUN);
    await underWay();
    await assert.rejects(node.results({ allowBusy: true }), /another `ration verify` is running/);
    assert.equal(node.loads().length, 4);
    child.kill('SIGTERM');
    assert.deepEqual(await ended, { status: 1, stderr: 'ration: stopped by SIGTERM\n' });
    assert.deepEqual([readdirSync(node.stateDir), node.loads()], [[], []]);
  });

  it('takes its loads along when it is killed, and the next run removes its files', async () => {
    const { child } = node.spawn(...LONG_RUN);
    await underWay();
    child.kill('SIGKILL');
    await eventually(() => assert.deepEqual(node.loads(), []));
    assert.ok(existsSync(join(node.stateDir, 'verify/ration-gpu-0')));
    assert.equal((await node.results({ checks: ['cap'] }))[0].status, 'pass');
    assert.deepEqual(readdirSync(node.stateDir), []);
  });

  it('gives up on a driver that hangs, and cleans up', async () => {
    await replaceLibcuda('#include <unistd.h>\nint cuDriverGetVersion(void) { for (;;) pause(); }');
    const [first, ...rest] = await node.results({ checks: 'all', timeoutMs: 300 });
    assert.deepEqual([first.status, first.got], ['fail', null]);
    assert.match(first.detail, /^the load did not answer within 0.3 s/);
    assert.deepEqual(
      rest.map(({ status, detail }) => `${status}: ${detail}`),
      Array(27).fill('fail: not tried, as the load hung before'),
    );
    assert.deepEqual([readdirSync(node.stateDir), node.loads()], [[], []]);
  });

  it("fails with the driver's error if CUDA does not start", async () => {
    await replaceLibcuda('int cuDriverGetVersion(void) { return 803; }');
    const { status, stdout } = await node.ration('--checks', 'free');
    assert.equal(status, 1);
    assert.match(stdout, /^free .* 25\.0% +- .* fail +cuDriverGetVersion failed with CUDA error 803$/m);
  });

  it('works in a state folder of any name, and removes only its own files', async () => {
    const stateDir = join(node.dir, 'a:b $ORIGIN');
    writeTree(stateDir, { 'verify/notes': '' });
    const results = await node.results({ checks: ['cap'], stateDir });
    assert.deepEqual(readdirSync(join(stateDir, 'verify')), ['notes']);
    assert.deepEqual([...new Set(results.map(({ status }) => status))], ['pass']);
  });

  it('says what is missing: a GPU, a folder, the load, libcuda or the driver', async () => {
    await assert.rejects(node.results({ gpus: [0, 3] }), { message: 'this node has no usable GPU 3' });
    await assert.rejects(node.results({ stateDir: node.libcuda }), /cannot write in .*ENOTDIR.*--state-dir/);
    await assert.rejects(node.results({ nativeDir: node.dir }), /cannot run .*verify-load.*build:native/);
    rmSync(node.libcuda);
    await assert.rejects(node.results({}), /the driver has no libcuda/);
    await assert.rejects(node.results({ driverRoot: node.cdiDir }), /found no libnvidia-ml.*--driver-root/);
  });

  it('names its checks when it is given another', async () => {
    const { status, stderr } = await node.ration('--checks', 'cap,speed');
    assert.equal(status, 2);
    assert.match(stderr, /write all, or some of cap, long, /);
  });
});

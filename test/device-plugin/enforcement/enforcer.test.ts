import assert from 'node:assert/strict';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { gpu, MIB, UNIT } from '../gpu-pod.ts';
import { useEnforcedNode } from './enforced-node.ts';

const LIMIT = 'kube-ration.io/gpu-core-limit';
const NVML = '/usr/lib64/libnvidia-ml.so.1';
const PAGE = '/etc/kube-ration/page';

describe('what a container with a share is given', () => {
  const node = useEnforcedNode();

  it('has the stand-in, its limits and only two files to write; a whole GPU has the driver itself', async () => {
    await node.enforce();
    const [one, two, whole] = [
      await node.confined(await node.admit('one', gpu(30, 8))),
      await node.confined(await node.admit('two', gpu(20, 4))),
      await node.confined(await node.admit('whole', gpu(100))),
    ];

    assert.deepEqual(one.limits(), {
      ...{
        'memory-bytes': String(8 * UNIT),
        'context-bytes': String(518 * MIB),
        core: '30',
        'core-limit': '30',
      },
      ...{ 'unseen-bytes': '0', 'unseen-generation': '0', page: basename(one.get(PAGE).hostPath) },
    });
    const content = (path) => readFileSync(one.get(path).hostPath, 'latin1');
    assert.ok(content(NVML).includes('libnvidia-ml.stand-in.so'));
    assert.ok(content('/usr/lib/kube-ration/real/libnvidia-ml.stand-in.so').includes('libnvidia-ml.real.so'));
    assert.equal(
      one.get('/usr/lib/kube-ration/real/libnvidia-ml.real.so').hostPath,
      whole.get(NVML).hostPath,
    );
    const writable = (mounts) =>
      [...mounts].flatMap(([path, { options }]) => (options.includes('ro') ? [] : path));
    assert.deepEqual(writable(one), ['/etc/kube-ration/ledger', PAGE]);
    assert.deepEqual(writable(whole), []);
    assert.throws(whole.limits, { code: 'ENOENT' });

    assert.ok(statSync(one.get('/etc/kube-ration/ledger').hostPath).blocks * 512 >= 12_288);

    const neighbours = one.get('/etc/kube-ration/neighbours').hostPath;
    assert.deepEqual(readdirSync(neighbours), [one, two].map((each) => each.limits().page).sort());
    assert.equal(statSync(dirname(neighbours)).mode & 0o777, 0o700);
    assert.deepEqual((await node.status()).enforced, { memory: true, compute: true });
  });

  it('follows gpu-core-limit live, and keeps the last good one through a bad value and a restart', async () => {
    await node.enforce();
    const pod = await node.admit('burst', gpu(30, 8), { annotations: { [LIMIT]: '70' } });
    const { limits } = await node.confined(pod);
    const ceiling = (percent) => eventually(() => assert.equal(limits()['core-limit'], percent));
    await ceiling('70');
    node.api.annotate(pod, { [LIMIT]: '10' });
    await ceiling('30');
    node.api.annotate(pod, { [LIMIT]: '90' });
    await ceiling('90');

    await node.agent.stop();
    node.api.annotate(pod, { [LIMIT]: 'lots' });
    await node.enforce();
    assert.equal((await node.status()).gpus[0].tenants[0].coreLimit, 90);
    await node.agent.stop();
    assert.equal(limits()['core-limit'], '90');
  });

  it("removes an ended pod's page, and keeps the folder that its neighbours have mounted", async () => {
    await node.enforce();
    const pod = await node.admit('brief', gpu(30, 8));
    const pages = dirname((await node.confined(pod)).get(PAGE).hostPath);
    node.api.remove(pod);
    await eventually(() => assert.deepEqual(readdirSync(pages), []));
  });

  it('keeps the headroom out of what it lists', async () => {
    await node.enforce({ headroomBytes: 1024 * MIB });
    await node.allocatable(200, 2 * Math.floor((16 * 1024 - 480 - 1024) / 256));
  });

  it('does not start without the built stand-ins, and says what to do', async () => {
    const agent = await node.launch({ standInDir: join(node.dir, 'unbuilt') });
    await assert.rejects(agent.launched, /unbuilt\/libcuda.so.1 \(ENOENT\).*npm run build.*--stand-in=false/);
  });
});

import assert from 'node:assert/strict';
import { closeSync, constants, openSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { LeaseGuard } from '../../../device-plugin/cdi/lease-guard.ts';
import { replaceFile } from '../../../device-plugin/cdi/mounted-folder.ts';
import { interruptibleCall } from '../../../device-plugin/native/system-calls.ts';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';
import { gpu } from '../gpu-pod.ts';
import { useEnforcedNode } from './enforced-node.ts';
import { useTenant } from './tenant.ts';

const LIMIT = 'kube-ration.io/gpu-core-limit';
const filesOf = (mounts) =>
  [...new Set([...mounts.values()].map(({ hostPath }) => hostPath))].filter((path) =>
    statSync(path).isFile(),
  );

describe("a container's leases", () => {
  const node = useEnforcedNode();
  const tenant = useTenant();

  it('are refused on every file that a spec mounts, and hold up nobody if taken while no agent ran', async () => {
    await node.enforce();
    const pod = await node.admit('one', gpu(30, 8));
    const [one, whole] = [await node.confined(pod), await node.confined(await node.admit('whole', gpu(100)))];
    const refused = await tenant(['lease', ...filesOf(one), ...filesOf(whole)]);
    assert.deepEqual(refused.words, []);
    await refused.stop();

    await node.agent.stop();
    const own = filesOf(one).filter((path) => path.startsWith(node.stateDir));
    own.push(join(one.get('/etc/kube-ration').hostPath, 'limits'));
    assert.deepEqual((await tenant(['lease', ...own])).words, own);
    node.api.annotate(pod, { [LIMIT]: '70' });
    await node.enforce();
    await node.confined(await node.admit('two', gpu(20, 4)));
    await node.granted('one', 'two', 'whole');
    assert.equal(one.limits()['core-limit'], '70');
  });

  it('on its own folder keep only its own limits from changing', async () => {
    await node.enforce();
    const pods = [await node.admit('wild', gpu(30, 8)), await node.admit('calm', gpu(30, 8))];
    const [wild, calm] = [await node.confined(pods[0]), await node.confined(pods[1])];
    // Before Linux 6.19 a folder cannot be leased, but a file that a failed write has left can.
    const folder = wild.get('/etc/kube-ration').hostPath;
    const left = join(folder, '.limits');
    if ((await tenant(['lease', folder])).words.length === 0) {
      writeFileSync(left, '');
      await tenant(['lease', left]);
    }

    for (const pod of pods) node.api.annotate(pod, { [LIMIT]: '70' });
    const [, message] = await node.eventsOf(pods[0], 'GpuShareGranted', 'GpuShareRefused');
    assert.match(message, /^WriteFailed: a container holds a lease on /);
    await eventually(() => assert.equal(calm.limits()['core-limit'], '70'));
    await node.confined(await node.admit('new', gpu(20, 4)));
    await node.granted('calm', 'new');
    await node.ready();
  });
});

describe('a leased file', () => {
  const scratch = useScratch();
  const tenant = useTenant();
  let path;
  beforeEach(() => writeFileSync((path = join(scratch.dir(), 'file')), ''));

  it('interrupts a call that would wait for it', async () => {
    await tenant(['lease', path]);
    await assert.rejects(interruptibleCall('open', path, constants.O_RDONLY, 0), { code: 'EINTR' });
  });

  it('is won back from a holder that renews its lease', async () => {
    assert.deepEqual((await tenant(['renew', path])).words, [path]);
    const stopping = new AbortController();
    scratch.defer(() => stopping.abort());
    const mounts = [{ hostPath: path, options: ['ro'] }];
    new LeaseGuard(stopping.signal).add({ devices: [{ containerEdits: { mounts } }] });
    await eventually(() => closeSync(openSync(path, constants.O_RDONLY | constants.O_NONBLOCK)));
  });

  it('is replaced by one that cannot be leased before it is read back', async () => {
    let leased;
    await replaceFile(path, 'new', {
      readBack: async () => ({ words: leased } = await tenant(['lease', path])),
    });
    assert.deepEqual(leased, []);
  });
});

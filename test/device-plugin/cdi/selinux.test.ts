import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { containerLabel, Labeller } from '../../../device-plugin/cdi/selinux.ts';
import { systemCall } from '../../../device-plugin/native/system-calls.ts';
import { writeTree } from '../../scratch.ts';
import { DRIVER, useLinkerHook } from './hook/hooked-container.ts';
import { SpecFolder } from '../../../device-plugin/cdi/spec-folder.ts';
import { allocation } from '../allocation.ts';

const LABEL = 'system_u:object_r:container_file_t:s0';

function labelOf(path) {
  const label = Buffer.alloc(256);
  try {
    return label.toString('latin1', 0, systemCall('lgetxattr', path, 'security.selinux', label, 256) - 1);
  } catch {
    return undefined;
  }
}

// A kernel without SELinux stores the labels that root sets, and checks none.
describe('the SELinux label of what containers mount', () => {
  const { scratch, log, warnings } = useLinkerHook();
  before(function () {
    if (process.getuid() !== 0 || containerLabel('/proc')) this.skip();
  });

  /** Writes a share's spec on a host with SELinux on or off, and gives the labels of the files around it. */
  async function labelsOn(isOn) {
    const [procRoot, state] = [scratch.dir(), scratch.dir()];
    if (isOn) writeTree(procRoot, { '1/root/sys/fs/selinux/context': '' });
    const owned = allocation('pod', [{ uuid: 'GPU-a', core: 1, memoryBytes: 1 }]);
    const [gpu, limits] = [join(state, 'gpu'), `limits/${owned.id}`];
    writeTree(gpu, { 'stand-ins/a': '', [`${limits}/limits`]: '', 'placements.json': '' });
    writeTree(state, { 'run/page': '', 'driver/libnvidia-ml.so.1': '' });
    const libraries = new Map([
      ['libcuda.so.1', join(gpu, 'stand-ins/a')],
      ['libnvidia-ml.so.1', join(state, 'driver/libnvidia-ml.so.1')],
    ]);
    const mounts = [{ hostPath: join(state, 'run/page'), containerPath: '/etc/kube-ration/page' }];
    const specs = new SpecFolder(scratch.dir(), gpu, { labeller: new Labeller(procRoot, log) });
    await specs.write(owned, await specs.build(owned, DRIVER, { libraries, mounts }), DRIVER);
    return readdirSync(state, { recursive: true })
      .filter((path) => labelOf(join(state, path)) === LABEL)
      .map((path) => path.replace(owned.id, 'ID'))
      .sort();
  }

  it("is on the stand-ins, the limits and the page, and not on the driver or the agent's own state", async () => {
    assert.deepEqual(await labelsOn(true), [
      'gpu/limits/ID',
      'gpu/limits/ID/limits',
      'gpu/stand-ins/a',
      'run/page',
    ]);
  });

  it('is on nothing where SELinux is off', async () => assert.deepEqual(await labelsOn(false), []));

  it('costs one warning, and no pod, where it cannot be set', async () => {
    const procRoot = scratch.dir();
    writeTree(procRoot, { '1/root/sys/fs/selinux/context': '' });
    await new Labeller(procRoot, log).apply([join(procRoot, 'a'), join(procRoot, 'b')], join(procRoot, 'c'));
    assert.equal(warnings.length, 1);
    assert.match(warnings[0], /cannot set the label .*container_file_t.*ENOENT/);
  });
});

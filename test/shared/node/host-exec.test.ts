import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { hostMayExecute } from '../../../shared/node/host-exec.ts';

describe('hostMayExecute', () => {
  let proc;
  beforeEach(() => {
    proc = mkdtempSync(join(tmpdir(), 'host-exec-'));
    for (const folder of ['self', '1/root/opt', '1/root/var/lib'])
      mkdirSync(join(proc, folder), { recursive: true });
    writeFileSync(join(proc, 'self/mountinfo'), '1 1 0:1 / / rw - overlay overlay rw\n');
    writeFileSync(
      join(proc, '1/mountinfo'),
      [
        '1 1 8:1 / / ro - ext4 /dev/root ro',
        '2 1 8:2 /var /var rw,nosuid,noexec - ext4 /dev/sda2 rw',
        '3 2 8:2 /var/lib/toolbox /var/lib/toolbox rw,nosuid - ext4 /dev/sda2 rw',
      ].join('\n'),
    );
  });
  afterEach(() => rmSync(proc, { recursive: true }));
  const mayExecute = async (folder) => (await hostMayExecute(folder, proc)).value;

  it("goes by the host's mounts and not by its own", async () => {
    assert.deepEqual(await hostMayExecute('/var/lib/kube-ration/gpu', proc), {
      value: false,
      evidence: `${proc}/1/mountinfo has /var with noexec`,
    });
  });

  it('takes the nearest mount above the folder', async () => {
    assert.equal(await mayExecute('/var/lib/toolbox/ration'), true);
    assert.equal(await mayExecute('/var/lib/toolbox2'), false);
    assert.equal(await mayExecute('/various'), true);
  });

  it("follows links as the host does, below the host's root", async () => {
    symlinkSync('/var/lib', join(proc, '1/root/opt/absolute'));
    symlinkSync('../../../../opt', join(proc, '1/root/var/lib/relative'));
    assert.equal(await mayExecute('/opt/absolute/ration'), false);
    assert.equal(await mayExecute('/opt/absolute/relative/ration'), true);
  });

  it('says why it cannot tell', async () => {
    symlinkSync('loop', join(proc, '1/root/loop'));
    assert.match((await hostMayExecute('/loop/a', proc)).evidence, /loop of links/);
    rmSync(join(proc, '1/mountinfo'));
    const { value, evidence } = await hostMayExecute('/opt', proc);
    assert.equal(value, undefined);
    assert.match(evidence, /cannot be read.*ENOENT/);
  });
});

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { mountOf, parseMountinfo, readMounts, visibleMounts } from '../../../shared/cgroup/mountinfo.ts';
import { PROJECT_ROOT } from '../../lab/layout.ts';
import { useScratch } from '../../scratch.ts';

const visibleIds = (...mounts) =>
  visibleMounts(
    parseMountinfo(
      mounts.map(([id, parent, path]) => `${id} ${parent} 0:1 / ${path} rw - tmpfs t rw`).join('\n'),
    ),
  ).map(({ id }) => id);

describe('mountinfo', () => {
  it('reads optional fields, escapes, an empty source and a large minor', () => {
    const text =
      '40 31 259:70000 /sub\\040dir /mnt/a\\040-\\040b\\134 rw,relatime shared:5 master:2 - xfs  rw,attr2\n';
    assert.deepEqual(parseMountinfo(text), [
      {
        id: 40,
        parentId: 31,
        device: '259:70000',
        root: '/sub dir',
        mountPoint: '/mnt/a - b\\',
        fsType: 'xfs',
        source: '',
        superOptions: ['rw', 'attr2'],
      },
    ]);
  });

  it('refuses a line that it does not understand', () => {
    assert.throws(() => parseMountinfo('/dev/sda1 / ext4 rw 0 0\n'), /not a mountinfo line/);
  });

  it('hides a mount that has another on top of it', () => {
    assert.deepEqual(visibleIds([1, 0, '/'], [2, 1, '/data'], [3, 2, '/data']), [1, 3]);
  });

  it('hides everything that was mounted inside a covered mount', () => {
    const old = [
      [2, 1, '/cg'],
      [3, 2, '/cg/blkio'],
      [4, 2, '/cg/unified'],
      [7, 4, '/cg/unified/x'],
    ];
    assert.deepEqual(visibleIds([1, 1, '/'], ...old, [5, 2, '/cg'], [6, 5, '/cg/blkio']), [1, 5, 6]);
  });

  it('hides a mount under a later one on a folder above it, and no mere namesake', () => {
    assert.deepEqual(
      visibleIds([1, 0, '/'], [2, 1, '/var/lib/x'], [3, 1, '/var/lib'], [4, 1, '/var/lib2']),
      [1, 3, 4],
    );
  });

  it('names the file when there is none', async () => {
    await assert.rejects(readMounts('/no-such-proc'), /cannot read \/no-such-proc\/self\/mountinfo/);
  });
});

describe('a table of mounts', () => {
  const scratch = useScratch();

  it('gives the visible mount on which a path lies, with its own options', () => {
    const table = join(scratch.dir(), 'mountinfo');
    const lines = [
      [1, 0, '/', 'rw'],
      [2, 1, '/var/lib/x', 'ro'],
      [3, 1, '/var/lib', 'rw,noexec'],
      [4, 1, '/var/lib2', 'ro'],
      [5, 1, '/my\\040disk', 'ro,nodev'],
    ].map(([id, parent, path, options]) => `${id} ${parent} 0:1 / ${path} ${options} - tmpfs t rw\n`);
    writeFileSync(table, lines.join(''));
    const found = ['/var/lib/x/y', '/var/lib', '/var/lib22', '/my disk/a'].map((path) =>
      mountOf(path, table),
    );
    assert.deepEqual(
      found.map(({ id, options }) => `${id} ${options}`),
      ['3 rw,noexec', '3 rw,noexec', '1 rw', '5 ro,nodev'],
    );
  });

  it('is not kept in memory by a mount that is remembered', () => {
    const proc = scratch.dir();
    mkdirSync(join(proc, 'self'));
    // Each of 100 volumes comes with a new table of 0.5 MiB, and keeps its mount.
    const script = `
      import { appendFileSync } from 'node:fs';
      const { MountTable } = await import(process.argv[1]);
      const add = (id, options) => appendFileSync(process.argv[2] + '/self/mountinfo',
        id + ' 1 0:1 / /var/lib/kubelet/pods/' + id + ' rw - tmpfs t ' + options + '\\n');
      add(2, 'x'.repeat(2 ** 19));
      const table = new MountTable(process.argv[2]);
      const heap = () => (gc(), process.memoryUsage().heapUsed / 2 ** 20);
      const before = heap();
      const kept = Array.from({ length: 100 }, (_, at) => (add(3 + at, 'rw'), table.read().at(-1)));
      console.log(JSON.stringify([heap() - before, new Set(kept.map(({ id }) => id)).size]));`;
    const module = join(PROJECT_ROOT, 'dist/shared/cgroup/mountinfo.js');
    const args = ['--expose-gc', '--input-type=module', '-e', script, module, proc];
    const [grownMib, mounts] = JSON.parse(execFileSync(process.execPath, args, { encoding: 'utf8' }));
    assert.equal(mounts, 100);
    assert.ok(grownMib < 10, `the heap grew by ${grownMib} MiB`);
  });
});

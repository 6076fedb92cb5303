import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import {
  chownSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { writeTree } from '../../../scratch.ts';
import { cacheOf } from './binaries.ts';
import { useLinkerHook } from './hooked-container.ts';

const OURS = '/usr/lib/kube-ration/libcuda.so.1';

describe('the linker hook', () => {
  const { scratch, container } = useLinkerHook();

  it("puts the driver ahead of the image's own, where any user can read it", async () => {
    const { root, create, cached } = await container();
    writeTree(root, {
      'etc/ld.so.cache': cacheOf(['/compat/libcuda.so.1']),
    });
    const umask = process.umask(0o077);
    scratch.defer(() => process.umask(umask));

    assert.equal(create(), undefined);
    assert.deepEqual(cached(), [OURS, '/compat/libcuda.so.1']);
    assert.equal(readlinkSync(join(root, OURS)), '/usr/lib64/libcuda.so.1');
    const modes = ['etc/ld.so.cache', dirname(OURS)].map((path) => statSync(join(root, path)).mode & 0o777);
    assert.deepEqual(modes, [0o644, 0o755]);
  });

  it('makes a cache for an image that has none', async () => {
    const { create, cached } = await container();
    assert.equal(create(), undefined);
    assert.deepEqual(cached(), [OURS]);
  });

  it("follows an image's links as the container would, and touches nothing outside its root", async () => {
    const { bundle, root, create, cached } = await container();
    const outside = join(bundle, 'outside');
    writeTree(outside, { 'ld.so.cache': 'of the node' });
    symlinkSync(outside, join(root, 'etc'));
    symlinkSync('../outside', join(root, 'usr'));

    assert.equal(create(), undefined);
    assert.deepEqual(cached(join(outside, 'ld.so.cache')), [OURS]);
    assert.deepEqual(readdirSync(join(root, 'outside/lib/kube-ration')), ['libcuda.so.1']);
    assert.deepEqual(
      [readdirSync(outside), readFileSync(join(outside, 'ld.so.cache'), 'utf8')],
      [['ld.so.cache'], 'of the node'],
    );
  });

  for (const [what, make, reason] of [
    ['is garbage', (path) => writeFileSync(path, 'garbage'), /unknown format/],
    ['is a folder', (path) => mkdirSync(path), /not a regular file/],
    ['is a FIFO', (path) => execFileSync('mkfifo', [path]), /not a regular file/],
    ['is a device', (path) => execFileSync('mknod', [path, 'c', '1', '5']), /not a regular file/],
    ['is huge', (path) => writeFileSync(path, Buffer.alloc(9 * 2 ** 20)), /more than \d+ bytes/],
    ['is a link to itself', (path) => symlinkSync('ld.so.cache', path), /too many links/],
  ]) {
    it(`lets the container start, changes nothing and says why if the cache ${what}`, async function () {
      if (what === 'is a device' && process.getuid() !== 0) this.skip();
      const { root, create } = await container();
      mkdirSync(join(root, 'etc'));
      make(join(root, 'etc/ld.so.cache'));
      assert.match(create(), reason);
      assert.deepEqual([readdirSync(root), readdirSync(join(root, 'etc'))], [['etc'], ['ld.so.cache']]);

      rmSync(join(root, 'etc'), { recursive: true });
      assert.equal(create(), undefined);
    });
  }

  it("repeats nothing of a container's configuration that it cannot read", async () => {
    const { bundle, create } = await container();
    writeTree(bundle, { 'config.json': '{"env": PASSWORD=hunter2' });
    assert.equal(create(), 'the runtime gave no root.path\n');
    assert.equal(create(''), 'the runtime gave no bundle\n');
  });

  it('writes through no link that the image has put in place of its files', async () => {
    const { bundle, root, create, cached } = await container();
    const outside = join(bundle, 'outside');
    writeTree(bundle, { outside: 'of the node' });
    const paths = ['etc/.kube-ration.tmp', 'etc/ld.so.cache', 'etc/ld.so.conf.d/0-kube-ration.conf', OURS];
    for (const path of paths.map((each) => join(root, each))) {
      mkdirSync(dirname(path), { recursive: true });
      symlinkSync(outside, path);
    }
    assert.equal(create(), undefined);
    assert.deepEqual([cached(), readFileSync(outside, 'utf8')], [[OURS], 'of the node']);
  });

  it('leaves a file on which the pod has a volume, as to replace it would undo the mount', async () => {
    const { root, create } = await container({ volumes: ['/etc/ld.so.cache'] });
    writeTree(root, { 'etc/ld.so.cache': '' });
    assert.equal(create(), undefined);
    assert.equal(statSync(join(root, 'etc/ld.so.cache')).size, 0);
  });

  it("gives what it makes to the root user of a pod's user namespace", async function () {
    if (process.getuid() !== 0) this.skip();
    const { root, create } = await container();
    chownSync(root, 65_536, 65_536);
    assert.equal(create(), undefined);
    const owners = ['etc/ld.so.cache', 'etc/ld.so.conf.d'].map((path) => statSync(join(root, path)).uid);
    assert.deepEqual(owners, [65_536, 65_536]);
  });

  it("reads a bundle's path as Go escapes it", async () => {
    const { bundle, create, cached } = await container();
    symlinkSync(bundle, join(bundle, '<é😀>'));
    assert.equal(create(`{"bundle":"${bundle}\\/\\u003c\\u00e9\\ud83d\\ude00>"}`), undefined);
    assert.deepEqual(cached(), [OURS]);
  });
});

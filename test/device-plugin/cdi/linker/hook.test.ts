import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import {
  existsSync,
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
import {
  EMPTY_CACHE,
  formatCache,
  withLibrariesFirst,
} from '../../../../device-plugin/cdi/linker/ld-cache.ts';
import { SpecFolder } from '../../../../device-plugin/cdi/spec-folder.ts';
import { HookFolder } from '../../../../dist/device-plugin/cdi/linker/hook-folder.js';
import { writeTree } from '../../../scratch.ts';
import { useLinkerHook } from './hooked-container.ts';

const OURS = '/usr/lib/kube-ration/libcuda.so.1';

describe('the linker hook', () => {
  const rig = useLinkerHook();
  const { scratch, container, log, warnings } = rig;
  let dir, hooks;
  before(() => void ({ dir, hooks } = rig));

  it("puts the driver ahead of the image's own, where any user can read it", async () => {
    const { root, create, cached } = await container();
    writeTree(root, {
      'etc/ld.so.cache': formatCache(withLibrariesFirst(EMPTY_CACHE, '/compat', ['libcuda.so.1'])),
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
    ['is huge', (path) => writeFileSync(path, Buffer.alloc(9 * 2 ** 20)), /more than \d+ bytes/],
    ['is a link to itself', (path) => symlinkSync('ld.so.cache', path), /too many links/],
  ]) {
    it(`lets the container start, changes nothing and says why if the cache ${what}`, async () => {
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

  it('needs no program or library from outside its folder', async function () {
    const [program, ...args] = await hooks.linkerCommand();
    assert.ok(program.startsWith(dir));
    if (!program.includes('/ld-linux')) this.skip();
    const loaded = execFileSync(program, ['--list', ...args.slice(0, -1)], { encoding: 'utf8' }).match(
      /=> \S+/g,
    );
    assert.ok(loaded.length > 0);
    assert.deepEqual(
      loaded.filter((each) => !each.startsWith(`=> ${dir}/`)),
      [],
    );
  });

  it('is copied again if its copy is damaged, and not otherwise', async () => {
    const command = await hooks.linkerCommand();
    const node = command.at(-2);
    const { ctimeMs } = statSync(node);
    assert.deepEqual(await new HookFolder(dir, log).linkerCommand(), command);
    assert.equal(statSync(node).ctimeMs, ctimeMs);

    writeFileSync(node, '');
    assert.deepEqual(await new HookFolder(dir, log).linkerCommand(), command);
    assert.equal((await container()).create(), undefined);
  });

  it('is copied again when one of its files is deleted under a running agent', async () => {
    rmSync(join(dirname((await hooks.linkerCommand()).at(-1)), 'ld-cache.js'));
    await hooks.repair();
    assert.equal((await container()).create(), undefined);
  });

  it("keeps an older release's copy for as long as a spec names it", async () => {
    const program = join(dir, 'older/node');
    writeTree(dir, { 'older/node': '' });
    const { bundle, token } = await container({ hooks: { linkerCommand: () => [program] } });
    const specs = new SpecFolder(join(bundle, 'cdi'), bundle, { hooks });
    await specs.scan();

    await specs.sweep([], () => true);
    assert.ok(existsSync(program));
    await specs.sweep([token], () => false);
    assert.deepEqual(
      readdirSync(dir).map((name) => join(dir, name)),
      [dirname((await hooks.linkerCommand())[0])],
    );
  });

  it('shares its Node with a required hook, which runs after it', async () => {
    const script = 'native/stand-ins.js';
    const folder = new HookFolder(scratch.dir(), log, [script]);
    const command = [...(await folder.commandFor(script)), 'argument'];
    const { edits, create } = await container({ hooks: folder, requiredHook: async () => command });

    assert.equal(create(), undefined);
    const [linker, second] = edits.hooks;
    assert.deepEqual({ ...second, timeout: 100 }, { ...linker, args: command });
  });

  it('is left out of specs, with a warning, if it cannot be installed', async () => {
    const file = join(scratch.dir(), 'file');
    writeFileSync(file, '');
    const { edits, specs } = await container({ hooks: new HookFolder(file, log) });
    await specs.sweep([], () => false);
    assert.equal(edits.hooks, undefined);
    assert.match(warnings.join(), /cannot run the linker hook from .*ENOTDIR/);
  });
});

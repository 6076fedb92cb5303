import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { HookFolder } from '../../../device-plugin/cdi/hook-folder.ts';
import { SpecFolder } from '../../../device-plugin/cdi/spec-folder.ts';
import { writeTree } from '../../scratch.ts';
import { allocation } from '../allocation.ts';
import { DRIVER, useLinkerHook } from './hook/hooked-container.ts';

describe("the host's copy of the hook", () => {
  const { scratch, container, log, warnings } = useLinkerHook();

  /** A host whose mounts are as `mount(...noexec)` last said. */
  function host(...noexec) {
    const [stateDir, hostRoot, procRoot] = [scratch.dir(), scratch.dir(), scratch.dir()];
    const line = (id, point, options) => `${id} 1 0:1 / ${point} ${options} - tmpfs tmpfs rw\n`;
    const node = {
      onDisk: join(stateDir, 'gpu/hooks'),
      inRun: join(hostRoot, 'run/kube-ration/hooks'),
      open: (options) => new HookFolder({ stateDir, hostRoot, procRoot, isWanted: true, log, ...options }),
      mount: (...names) =>
        writeTree(procRoot, {
          '1/mountinfo': [
            line(1, '/', 'rw'),
            ...names.map((name, i) => line(i + 2, node[name], 'rw,noexec')),
          ].join(''),
        }),
      procRoot,
      errorFile: join(stateDir, 'gpu/hook-error'),
    };
    mkdirSync(join(stateDir, 'gpu'));
    node.mount(...noexec);
    symlinkSync('/', join(procRoot, '1/root'));
    return node;
  }
  const programOf = async (hooks) => (await hooks.command('linker'))?.[0];

  /** A container whose spec names a copy of Node in the state folder, and that spec as `hooks` finds it. */
  async function withOlderSpec(node, hooks) {
    const program = join(node.onDisk, '157f78fd627a7130/node');
    writeTree(dirname(program), { node: '' });
    const { bundle, token } = await container({ hooks: { command: () => [program] } });
    const specs = new SpecFolder(join(bundle, 'cdi'), bundle, { hooks, linkerHook: true });
    await specs.scan();
    const owned = allocation('pod', [{ uuid: 'GPU-a', core: 1, memoryBytes: 1 }], { id: token });
    return { program, specs, owned };
  }

  it('is one static file of under 1 MiB in the state folder', async () => {
    const node = host();
    const program = await programOf(node.open());
    assert.deepEqual(readdirSync(node.onDisk), [basename(program)]);
    assert.ok(statSync(program).size < 2 ** 20);
    assert.doesNotMatch(execFileSync('readelf', ['-l', program], { encoding: 'utf8' }), /INTERP/);
  });

  it('is made again if it is damaged or deleted, and not otherwise', async () => {
    const node = host();
    const hooks = node.open();
    const program = await programOf(hooks);
    const { ctimeMs } = statSync(program);
    assert.equal(await programOf(node.open()), program);
    assert.equal(statSync(program).ctimeMs, ctimeMs);
    for (const damage of [
      () => writeFileSync(program, ''),
      () => chmodSync(program, 0o644),
      () => rmSync(program),
    ]) {
      damage();
      await hooks.repair();
      assert.equal(spawnSync(program, ['probe']).status, 0);
    }
  });

  it("goes under /run if the host's state folder is noexec, though the agent's is not", async () => {
    const node = host('onDisk');
    const { edits, create } = await container({ hooks: node.open() });
    assert.equal(dirname(edits.hooks[0].path), node.inRun);
    assert.equal(create(), undefined);
  });

  it('goes where --hook-dir says, whose other files stay', async () => {
    const hookDir = scratch.dir();
    writeTree(hookDir, { other: '' });
    const hooks = host('onDisk').open({ hookDir });
    await hooks.sweep([]);
    assert.deepEqual(readdirSync(hookDir).sort(), [basename(await programOf(hooks)), 'other']);
  });

  it('is left out of specs, with a warning, if the host can run it from nowhere', async () => {
    const node = host('onDisk', 'inRun');
    rmSync(join(node.procRoot, '1/root'));
    mkdirSync(join(node.procRoot, '1/root'));
    // The agent may not mount there, whoever runs the test.
    writeTree(dirname(node.inRun), { hooks: '' });
    const said = [];
    const hooks = node.open({ onProblem: (message) => said.push(message) });
    const { edits, specs } = await container({ hooks });
    await hooks.repair();
    await specs.sweep([], () => false);
    assert.equal(edits.hooks, undefined);
    assert.match(warnings.join(), /cannot run the linker hook.*from .*run\/kube-ration\/hooks: EEXIST/);
    assert.equal(said.length, 1);
    assert.match(said[0], /set --hook-dir. It fails from .*hooks: EEXIST/);
    assert.match(readFileSync(node.errorFile, 'utf8'), /^from .*hooks: EEXIST/);

    node.mount();
    await hooks.repair();
    assert.deepEqual([dirname(await programOf(hooks)), existsSync(node.errorFile)], [node.onDisk, false]);
  });

  for (const isWanted of [true, false]) {
    it(`keeps an older release's copy until no spec names it, with hooks ${isWanted ? 'on' : 'off'}`, async () => {
      const node = host();
      const { program, specs, owned } = await withOlderSpec(node, node.open({ isWanted }));
      assert.equal(specs.usable(owned, DRIVER).devices[0].containerEdits.hooks[0].path, program);
      await specs.sweep([], () => true);
      assert.ok(existsSync(program));
      await specs.sweep([owned.id], () => false);
      assert.equal(readdirSync(node.onDisk).length, Number(isWanted));
    });
  }

  it('takes the place of a hook that the host can no longer run, which then goes', async () => {
    const node = host();
    const { specs, owned } = await withOlderSpec(node, node.open());
    await specs.write(owned, specs.usable(owned, DRIVER), DRIVER);
    await specs.readBack(owned.id);
    assert.deepEqual(specs.changedAmong([owned.id], DRIVER), []);

    node.mount('onDisk');
    await specs.repair();
    assert.deepEqual(
      [specs.changedAmong([owned.id], DRIVER), specs.usable(owned, DRIVER)],
      [[owned.id], undefined],
    );
    await specs.write(owned, await specs.build(owned, DRIVER), DRIVER);
    assert.equal(dirname(specs.usable(owned, DRIVER).devices[0].containerEdits.hooks[0].path), node.inRun);
    await specs.sweep([], () => true);
    assert.deepEqual(readdirSync(node.onDisk), []);
  });

  it('serves a required hook too, which runs after the linker', async () => {
    const hooks = host().open();
    const command = [...(await hooks.command('driver-limit')), join(scratch.dir(), 'none/socket'), 'id'];
    const { edits, create } = await container({ hooks, requiredHook: async () => command });
    assert.equal(create(), undefined);
    const [linker, second] = edits.hooks;
    assert.deepEqual({ ...second, timeout: 100 }, { ...linker, args: command });
  });
});

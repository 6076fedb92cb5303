import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import {
  cpSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { addCompat, addLibrary, JIT_COMPILER, NOTE } from '../../../images/cuda-compat.ts';
import { writeTree } from '../../../scratch.ts';
import { cacheOf, functionsOf, realPathIn } from './binaries.ts';
import { DRIVER, useLinkerHook } from './hooked-container.ts';

const [NEWER, OLDER] = ['595.45.04', '550.54.15'];
const COMPAT = '/usr/local/cuda/compat';
const OURS = '/usr/lib/kube-ration';
const OF_NODE = '/usr/lib64/libcuda.so.1';
const NAMES = [
  'libcuda.so',
  'libcuda.so.1',
  `libcuda.so.${DRIVER.version}`,
  JIT_COMPILER,
  'libnvidia-ml.so.1',
];
const libraries = new Map(NAMES.map((name) => [name, '/dev/null']));

describe("an image's own libcuda", () => {
  const rig = useLinkerHook();

  async function container({ share = false, brand, version = DRIVER.version, ...options } = {}) {
    const made = await rig.container({
      driver: { ...DRIVER, version, libraries, brands: new Map(brand ? [['GPU-a', brand]] : []) },
      confinement: share ? { libraries, mounts: [] } : undefined,
      ...options,
    });
    const at = (path) => join(made.root, path);
    // A runtime makes these before it runs the hook.
    writeTree(made.root, Object.fromEntries(NAMES.map((name) => [`usr/lib64/${name}`, ''])));
    return {
      ...made,
      at,
      leadsTo: (path) => realPathIn(made.root, path),
      link(path, target) {
        mkdirSync(dirname(at(path)), { recursive: true });
        rmSync(at(path), { force: true });
        symlinkSync(target, at(path));
      },
    };
  }

  it("serves a whole GPU with its JIT compiler if it is newer, and NVML stays the node's", async () => {
    const { at, link, create, leadsTo, cached, report } = await container({ brand: 14 });
    await addCompat(at('/usr/local/cuda-13.2/compat'), NEWER);
    await addLibrary(at('/usr/local/cuda-13.2/compat'), 'libnvidia-ml.so.1', NEWER);
    link('/usr/local/cuda', '/etc/alternatives/cuda');
    link('/etc/alternatives/cuda', '/usr/local/cuda-13.2');

    assert.equal(create(), undefined);
    const file = `/usr/local/cuda-13.2/compat/libcuda.so.${NEWER}`;
    assert.equal(report(), `using ${file}\n`);
    assert.ok(cached().includes(`${OURS}/libcuda.so.1`));
    for (const folder of [OURS, COMPAT]) {
      assert.deepEqual(
        ['libcuda.so', 'libcuda.so.1', JIT_COMPILER, 'libnvidia-ml.so.1'].map((name) =>
          leadsTo(`${folder}/${name}`),
        ),
        [file, file, `${dirname(file)}/libnvidia-ptxjitcompiler.so.${NEWER}`, '/usr/lib64/libnvidia-ml.so.1'],
      );
    }
  });

  it("goes behind a share's stand-in, with all of its functions to link against", async () => {
    const { at, create, leadsTo } = await container({ share: true });
    await addCompat(at(COMPAT), NEWER);
    await addLibrary(at(COMPAT), 'libnvidia-opencl.so.1', NEWER);

    assert.equal(create(), undefined);
    assert.equal(leadsTo(`${OURS}/real/compat/libcuda.real.so`), `${COMPAT}/libcuda.so.${NEWER}`);
    const names = readdirSync(at(OURS)).filter((name) => name.startsWith('libcuda'));
    const inCompat = ['libcuda.so', 'libcuda.so.1'].map((name) => `${COMPAT}/${name}`);
    for (const path of [...inCompat, ...names.map((name) => `${OURS}/${name}`)]) {
      assert.match(readFileSync(at(leadsTo(path)), 'latin1'), /libcuda\.stand-in\.so/, path);
      assert.ok(functionsOf(at(leadsTo(path))).includes('cuOnlyInCompat'));
    }
    assert.doesNotMatch([OURS, COMPAT].flatMap((folder) => readdirSync(at(folder))).join(), /opencl/);
  });

  const damaged = (damage) => async (folder) => {
    await addCompat(folder, NEWER);
    await damage(join(folder, `libcuda.so.${NEWER}`));
  };
  const asFifo = (file) => (rmSync(file), execFileSync('mkfifo', [file]));
  const forAnotherCpu = (file) => writeFileSync(file, readFileSync(file).fill(21, 18, 19));
  const withoutInit = (file) =>
    writeFileSync(file, readFileSync(file, 'latin1').replaceAll('cuInit', 'cuNone'), 'latin1');

  for (const [what, add, reason, brand] of [
    ['is older', (folder) => addCompat(folder, OLDER), /no newer than the node's driver, 580\.178\.04/],
    ['is the same', (folder) => addCompat(folder, DRIVER.version), /no newer/],
    [
      "does not list the node's branch",
      (folder) => addCompat(folder, NEWER, { ...NOTE, driver: [535] }),
      /branch, 580/,
    ],
    ['has a note that is no JSON', (folder) => addCompat(folder, NEWER, '{'), /branch, 580/],
    [
      'has no note, and is of the same branch',
      (folder) => addCompat(folder, '580.200.01', null),
      /branch, 580/,
    ],
    ['meets a GeForce', (folder) => addCompat(folder, NEWER), /kind of GPU \(NVML's brand 5\)/, 5],
    ['has no note, and meets a Titan', (folder) => addCompat(folder, NEWER, null), /brand 6/, 6],
    ['is cut short', damaged((file) => truncateSync(file, 1000)), /cut short/],
    ['is a FIFO', damaged(asFifo), /not a regular file/],
    ['is for another processor', damaged(forAnotherCpu), /another processor/],
    ['is no driver', damaged(withoutInit), /no cuInit/],
  ]) {
    it(`gives way to the node's, with its JIT compiler, if it ${what}`, async () => {
      const { at, create, leadsTo, report } = await container({ share: true, brand });
      await add(at(COMPAT));
      writeTree(at(COMPAT), { 'libnvidia-nvvm70.so.4': '', 'libother.so.1': '' });

      assert.equal(create(), undefined);
      assert.match(report(), reason);
      const left = readdirSync(at(COMPAT)).filter(
        (name) => !leadsTo(`${COMPAT}/${name}`).startsWith('/usr/lib64/'),
      );
      assert.deepEqual(left, ['libother.so.1']);
      for (const folder of [OURS, COMPAT])
        for (const name of ['libcuda.so', 'libcuda.so.1', JIT_COMPILER])
          assert.equal(leadsTo(`${folder}/${name}`), `/usr/lib64/${name}`);
      assert.equal(leadsTo(`${OURS}/real/compat`), undefined);
    });
  }

  for (const [what, version, note] of [
    ['is a later release of a branch that it lists', '580.200.01', NOTE],
    ['has no note, and is of a later branch', NEWER, null],
  ]) {
    it(`is used if it ${what}`, async () => {
      const { at, create, leadsTo } = await container();
      await addCompat(at(COMPAT), version, note);
      create();
      assert.equal(leadsTo(`${OURS}/libcuda.so.1`), `${COMPAT}/libcuda.so.${version}`);
    });
  }

  it("gives way to a feature branch's driver, which runs its CUDA of the same major version", async () => {
    const { at, create, leadsTo, report } = await container({ version: '545.23.08' });
    await addCompat(at(COMPAT), OLDER, null);
    assert.equal(create(), undefined);
    assert.match(report(), /does not support the node's driver branch, 545/);
    assert.equal(leadsTo(`${OURS}/libcuda.so.1`), OF_NODE);
  });

  it('is found among any number of other files', async () => {
    const { at, create, leadsTo } = await container();
    await addCompat(at(COMPAT), NEWER);
    for (let i = 0; i < 2000; i++) writeFileSync(at(`${COMPAT}/libother.so.${i}`), '');
    assert.equal(create(), undefined);
    assert.equal(leadsTo(`${OURS}/libcuda.so.1`), `${COMPAT}/libcuda.so.${NEWER}`);
  });

  it('is searched for in at most 200,000 steps, however its links wind', async () => {
    const made = await container({ env: ['LD_LIBRARY_PATH=/w:/w/1:/w/2:/w/3:/w/4:/w/5:/w/6:/w/7'] });
    // A look-up of /w takes just under 50,000 steps, and the hook would make forty.
    for (let i = 0; i < 39; i++) made.link(i ? `/w${i}` : '/w', `${'./'.repeat(1280)}w${i + 1}`);
    assert.match(made.create(), /takes more than 200000 steps/);
    assert.ok(made.cached().includes(`${OURS}/libcuda.so.1`));
  });

  it('is searched for in at most 256 folders of its variables', async () => {
    const folders = Array.from({ length: 2560 }, (_, i) => `f${i}`);
    const { at, create, report } = await container({ env: [`LD_LIBRARY_PATH=${folders.join(':')}`] });
    for (const name of ['f255', 'f256']) writeTree(at(`/app/${name}`), { 'libcuda.so.1': '' });
    assert.equal(create(), undefined);
    assert.match(report(), /^not using \/app\/f255\/[^\n]*\n$/);
  });

  for (const [copies, error] of [
    [64, /^$/],
    [640, /more than 64 copies of libcuda/],
  ]) {
    it(`leaves the node's in the cache beside ${copies} copies that are FIFOs`, async () => {
      const { at, create, cached } = await container();
      mkdirSync(at(COMPAT), { recursive: true });
      execFileSync(
        'mkfifo',
        Array.from({ length: copies }, (_, i) => at(`${COMPAT}/libcuda.so.600.${i}`)),
      );
      assert.match(create() ?? '', error);
      assert.ok(cached().includes(`${OURS}/libcuda.so.1`));
    });
  }

  for (const [count, said] of [
    [16_384, /^using /],
    [16_385, /more than 16384 functions/],
  ]) {
    it(`is judged by its size if it has ${count} functions`, async () => {
      const { at, create, report } = await container({ share: true });
      const names = Array.from({ length: count }, (_, i) => (i ? `f${i}` : 'cuInit'));
      const labels = names.map((name) => `.globl ${name}; .type ${name}, %function; ${name}:`);
      await addLibrary(at(COMPAT), 'libcuda.so.1', NEWER, `__asm__(".text; ${labels.join(' ')} nop");`);
      assert.equal(create(), undefined);
      assert.match(report(), said);
    });
  }

  it("is given up for the node's if it is too large to be linked to on an overlay", async () => {
    const { at, link, create, leadsTo } = await container();
    await addCompat(at('/real'), NEWER);
    renameSync(at(`/real/libcuda.so.${NEWER}`), at('/libcuda.so.1'));
    truncateSync(at('/libcuda.so.1'), 2 ** 40);
    link(`${COMPAT}/libcuda.so.${NEWER}`, '/libcuda.so.1');
    assert.match(create(), /libcuda.so.1 has more than \d+ bytes/);
    assert.equal(leadsTo(`${OURS}/libcuda.so.1`), OF_NODE);
  });

  it('is found wherever the image or a start script is likely to point the loader, and the newest wins', async () => {
    const env = [
      'LD_LIBRARY_PATH=/none:/on/path;relative',
      'CONDA_PREFIX=/env',
      'VLLM_CUDA_COMPATIBILITY_PATH=/v',
    ];
    const folders = [
      ...[`${COMPAT}/lib.real`, '/usr/local/cuda-12.9/compat', '/opt/conda/envs/a/cuda-compat'],
      ...['/on/path', '/app/relative', '/env/cuda-compat', '/v', '/cached'],
    ];
    const { at, root, create, leadsTo, report } = await container({ env });
    await addCompat(at('/older'), '590.48.01');
    for (const folder of folders)
      cpSync(at('/older'), at(folder), { recursive: true, verbatimSymlinks: true });
    await addCompat(at('/opt/conda/cuda-compat'), NEWER);
    const cache = cacheOf(['/cached/libcuda.so.1']);
    writeTree(root, { 'etc/ld.so.cache': cache });

    assert.equal(create(), undefined);
    const file = `/opt/conda/cuda-compat/libcuda.so.${NEWER}`;
    assert.deepEqual(
      folders.map((folder) => leadsTo(`${folder}/libcuda.so.1`)),
      folders.map(() => file),
    );
    assert.equal(report().match(/^not using .*: another is at least as new$/gm).length, folders.length);
  });

  it("is left alone under a volume and in the driver's own folders, and so is a library of the same ending", async () => {
    const env = ['LD_LIBRARY_PATH=/data/compat:/usr/lib64:/tegra'];
    const { at, create, leadsTo } = await container({ env, volumes: ['/data'] });
    await addCompat(at('/data/compat'), NEWER);
    await addLibrary(at('/tegra'), 'libcuda.so.1', '1.1');
    await addLibrary(at('/tegra'), 'libssl.so.1', '1.1');

    assert.equal(create(), undefined);
    assert.equal(leadsTo(`${OURS}/libcuda.so.1`), OF_NODE);
    assert.equal(readlinkSync(at('/data/compat/libcuda.so.1')), `libcuda.so.${NEWER}`);
    assert.ok(NAMES.every((name) => lstatSync(at(`/usr/lib64/${name}`)).isFile()));
    assert.equal(leadsTo('/tegra/libssl.so.1'), '/tegra/libssl.so.1.1');
  });

  it('is still used if its versioned name is a link to its soname', async () => {
    const { at, link, create, leadsTo } = await container({ share: true });
    await addCompat(at(COMPAT), NEWER);
    const content = readFileSync(at(`${COMPAT}/libcuda.so.1`));
    rmSync(at(`${COMPAT}/libcuda.so.1`));
    writeFileSync(at(`${COMPAT}/libcuda.so.1`), content);
    link(`${COMPAT}/libcuda.so.${NEWER}`, 'libcuda.so.1');

    assert.equal(create(), undefined);
    assert.deepEqual(readFileSync(at(leadsTo(`${OURS}/real/compat/libcuda.real.so`))), content);
    assert.match(readFileSync(at(`${COMPAT}/libcuda.so.1`), 'latin1'), /libcuda\.stand-in\.so/);
  });

  it("is never looked for, or changed, outside the container's root", async () => {
    const outside = rig.scratch.dir();
    await addCompat(outside, NEWER);
    const state = () => readdirSync(outside).map((name) => [name, lstatSync(join(outside, name)).ctimeMs]);
    const before = state();
    const { link, create, leadsTo, report } = await container({
      env: [`LD_LIBRARY_PATH=${outside}:/../..${outside}`],
    });
    link('/usr/local/cuda-1/compat', outside);
    link('/usr/local/cuda-2/compat', `../../../../../../..${outside}`);
    link('/usr/local/cuda-3', 'cuda-3');
    link(`${COMPAT}/libcuda.so.${NEWER}`, join(outside, `libcuda.so.${NEWER}`));

    assert.equal(create(), undefined);
    assert.match(report(), /^not using .*: it is not a regular file\n$/);
    assert.equal(leadsTo(`${OURS}/libcuda.so.1`), OF_NODE);
    assert.deepEqual(state(), before);
  });

  it("does not pass the stand-in by when the image's cache is damaged", async () => {
    const { at, root, create, leadsTo } = await container({ share: true });
    await addCompat(at(COMPAT), OLDER);
    writeTree(root, { 'etc/ld.so.cache': 'garbage' });
    assert.match(create(), /unknown format/);
    assert.equal(leadsTo(`${COMPAT}/libcuda.so.1`), OF_NODE);
  });

  it("leaves the node's in the cache, and an error with no escape code, if it cannot be replaced", async () => {
    const folder = '/usr/local/cuda\x1b[2J/compat';
    const { at, create, cached } = await container();
    writeTree(at(folder), { [`libcuda.so.${OLDER}`]: '', 'libcuda.so.1/file': '' });
    assert.match(create(), /^\P{C}*cuda\?\[2J\P{C}*\n$/u);
    assert.ok(cached().includes(`${OURS}/libcuda.so.1`));
  });
});

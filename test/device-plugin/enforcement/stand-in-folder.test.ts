import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { StandInFolder } from '../../../device-plugin/enforcement/stand-in-folder.ts';
import { cc } from '../../cc.ts';
import { run } from '../../lab/command.ts';
import { useScratch, writeTree } from '../../scratch.ts';

const VERSION = '580.1';
const SOURCES = {
  'real.c': `#include <stdlib.h>
    int data; int wrapped(void) { return abs(data) + 1; } int plain(void) { return 2; }`,
  'stand-in.c': 'int wrapped(void) { return 7; }',
  'linked.c': `#include <stdio.h>
    int wrapped(void), plain(void);
    int main(void) { printf("%d %d", wrapped(), plain()); }`,
  'module.c': 'int plain(void); int own(void) { return plain() + 1; }',
  'loading.c': `#include <dlfcn.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
      void *library = dlopen(argv[1], RTLD_NOW);
      if (!library) return puts(dlerror());
      for (int i = 2; i < argc; i++) printf("%d ", ((int (*)(void))dlsym(library, argv[i]))());
    }`,
};

describe("the driver's libraries in a share", () => {
  const scratch = useScratch();

  /** Lays a small driver and its stand-in out in one folder, as a container has them. */
  async function share(name, others = []) {
    const dir = scratch.dir();
    const at = (path) => join(dir, path);
    writeTree(dir, SOURCES);
    const library = (file, soname, ...args) =>
      cc(at(file), ['-shared', '-fPIC', `-Wl,-soname,${soname},-rpath,$ORIGIN,--no-as-needed`, ...args]);
    const real = await library('real', `${name}.so.1`, at('real.c'));
    const placeholder = await library('placeholder', `${name}.real.so`, at('real.c'));
    const standIn = await library('stand-in', `${name}.so.1`, at('stand-in.c'), placeholder);

    const names = ['', '.1', `.${VERSION}`].map((suffix) => `${name}.so${suffix}`);
    const folder = new StandInFolder(at('kept'), new Map([[`${name}.so.1`, readFileSync(standIn)]]));
    const { libraries, realOnes } = await folder.over({
      libraries: new Map([...names.map((each) => [each, real]), ...others.map((each) => [each, at(each)])]),
    });
    const lib = at('lib');
    const files = [...libraries, ...realOnes.map((each) => [basename(each.containerPath), each.hostPath])];
    mkdirSync(lib);
    for (const [file, target] of files) symlinkSync(target, join(lib, file));

    const output = async (source, flags, ...args) =>
      run([await cc(at('program'), [at(source), ...flags]), ...args], { env: { LD_LIBRARY_PATH: lib } });
    return { at, lib, names, folder, files, libraries, output };
  }

  for (const name of ['libcuda', 'libnvidia-ml']) {
    const flagsFor = (lib) => [`-l${name.slice(3)}`, `-l:${name}.so.1`, `${lib}/${name}.so.1`];

    it(`link ${name} by -l, by soname and by path, with no warning, and run through the stand-in`, async () => {
      const { lib, output } = await share(name);
      for (const flag of [...flagsFor(lib), `${lib}/${name}.so.${VERSION}`])
        assert.equal(await output('linked.c', [`-L${lib}`, '-Wl,--fatal-warnings', flag]), '7 2', flag);
    });

    it(`keep ${name} in a shared object that calls nothing wrapped, under --as-needed`, async () => {
      const { at, lib, output } = await share(name);
      for (const flag of flagsFor(lib)) {
        const flags = ['-shared', '-fPIC', '-Wl,--as-needed', at('module.c'), `-L${lib}`, flag];
        const module = await cc(at('module.so'), flags);
        assert.equal(await output('loading.c', ['-ldl'], module, 'own', 'wrapped'), '3 7 ', flag);
      }
    });

    it(`lead dlopen to the stand-in under each name of ${name}`, async () => {
      const { names, output } = await share(name);
      for (const each of names)
        assert.equal(await output('loading.c', ['-ldl'], each, 'wrapped', 'plain'), '7 2 ', each);
    });
  }

  it('lack OpenCL, and nothing else', async () => {
    const kept = ['libnvcuvid.so.1', 'libGLX_nvidia.so.0'];
    const openCl = ['libnvidia-opencl.so.1', `libnvidia-opencl.so.${VERSION}`];
    const { libraries, names } = await share('libcuda', [...openCl, ...kept]);
    assert.deepEqual([...libraries.keys()], [...names, ...kept]);
  });

  it('outlast a sweep while no spec names them, unlike an older copy', async () => {
    const { at, folder, files } = await share('libcuda');
    writeTree(at('kept'), { older: '' });
    await folder.sweep([]);
    assert.deepEqual(
      [at('kept/older'), ...files.map(([, path]) => path)].filter((path) => !existsSync(path)),
      [at('kept/older')],
    );
  });

  it('are written again when their folder is deleted, even if the driver has gone', async () => {
    const { at, folder, files } = await share('libcuda');
    const contents = () =>
      files.filter(([, path]) => path !== at('real')).map(([, path]) => readFileSync(path));
    const before = contents();
    for (const name of ['kept', 'real']) rmSync(at(name), { recursive: true });
    await folder.repair();
    assert.deepEqual(contents(), before);
  });

  it('name a file that is no library', async () => {
    const dir = scratch.dir();
    writeTree(dir, { text: 'x'.repeat(100), empty: '' });
    const folder = new StandInFolder(dir, new Map([['libcuda.so.1', Buffer.alloc(0)]]));
    const over = (name) => folder.over({ libraries: new Map([['libcuda.so.1', join(dir, name)]]) });
    await assert.rejects(over('text'), /the driver's .*text: it is not a 64-bit ELF file$/);
    await assert.rejects(over('empty'), /the driver's .*empty: it is cut short$/);
  });
});

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { STAND_INS } from '../../device-plugin/native/stand-ins.ts';
import { cc } from '../cc.ts';
import { run } from '../lab/command.ts';
import { useScratch, writeTree } from '../scratch.ts';
import { attemptHarmlessly, DRIVERS, WHOLE_DRIVERS } from './drivers.ts';

/** For each library, a function that the stand-in leaves to the driver, a call of it that needs no GPU, and a wrapped one. */
const USES = {
  'libcuda.so': {
    plain: 'int cuDriverGetVersion(int *)',
    call: 'cuDriverGetVersion(&(int){0})',
    wrapped: 'cuMemAlloc_v2',
  },
  'libnvidia-ml.so': {
    plain: 'const char *nvmlErrorString(int)',
    call: '!nvmlErrorString(0)',
    wrapped: 'nvmlDeviceGetMemoryInfo_v2',
  },
};

/** `report` calls the driver, and prints the file of the wrapped function, which it links to only if LINKED. */
const reporter = ({ plain, call, wrapped }) => `
  #include <dlfcn.h>
  #include <stdio.h>
  #include <string.h>
  ${plain};
  int ${wrapped}(void);
  int report(void) {
    Dl_info info;
    void *function = LINKED ? (void *)${wrapped} : dlsym(RTLD_DEFAULT, "${wrapped}");
    return ${call} || !dladdr(function, &info) || puts(basename(info.dli_fname)) < 0;
  }`;
const MAIN = 'int report(void); int main(void) { return report(); }';
const LOADER = `
  #include <dlfcn.h>
  #include <stdio.h>
  int main(int count, char **arguments) {
    void *plugin = dlopen(arguments[count - 1], RTLD_NOW);
    return plugin ? ((int (*)(void))dlsym(plugin, "report"))() : puts(dlerror());
  }`;

for (const driver of DRIVERS) {
  describe(`linking in a share, on driver ${driver.release}`, () => {
    const scratch = useScratch();
    let share;
    before(async () => ({ share } = await driver.install()));

    for (const { stem, soname, standIn } of STAND_INS.slice(0, WHOLE_DRIVERS.includes(driver) ? 2 : 1)) {
      const ways = {
        [`-l${stem.slice(3, -3)}`]: () => [`-L${share}`, `-l${stem.slice(3, -3)}`],
        [`-l:${soname}`]: () => [`-L${share}`, `-l:${soname}`],
        [`the path of ${soname}`]: () => [join(share, soname)],
      };
      for (const [way, flags] of Object.entries(ways)) {
        it(`works by ${way}, for programs and plugins, with --as-needed and without`, async () => {
          const dir = scratch.dir();
          const at = (name) => join(dir, name);
          writeTree(dir, { 'report.c': reporter(USES[stem]), 'main.c': MAIN, 'loader.c': LOADER });
          await cc(at('loader'), [at('loader.c'), '-ldl']);
          // The hardest case for --as-needed is a user of nothing but the driver's own functions.
          for (const [need, linked] of [
            ['--as-needed', 0],
            ['--as-needed', 1],
            ['--no-as-needed', 0],
          ]) {
            const link = [
              `-DLINKED=${linked}`,
              '-fPIC',
              at('report.c'),
              `-Wl,${need},--fatal-warnings`,
              ...flags(),
              '-ldl',
            ];
            await Promise.all([
              cc(at('program'), [at('main.c'), ...link]),
              cc(at('plugin.so'), ['-shared', ...link]),
            ]);
            for (const argv of [[at('program')], [at('loader'), at('plugin.so')]]) {
              const outcome = await attemptHarmlessly(argv, { env: { LD_LIBRARY_PATH: share } });
              assert.deepEqual(
                outcome,
                { status: 0, stdout: `${standIn}\n`, stderr: '' },
                `${argv.at(-1)} ${need}`,
              );
            }
            // What is built in a share must run outside one too.
            const needed = (await run(['readelf', '--dynamic', at('plugin.so')])).match(
              /lib(cuda|nvidia)[^\]]*/g,
            );
            assert.deepEqual(needed, [soname]);
          }
        });
      }
    }
  });
}

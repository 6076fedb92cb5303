import assert from 'node:assert/strict';
import { join } from 'node:path';
import { LIBCUDA } from '../../device-plugin/native/stand-ins.ts';
import { cc } from '../cc.ts';
import { outputOf } from '../lab/command.ts';
import { attemptHarmlessly, DRIVERS, suiteFolder } from './drivers.ts';
import { RUNTIMES } from './toolkit.ts';

const INSUFFICIENT_DRIVER = 35;
const major = (version) => Math.floor(version / 1000);

for (const runtime of RUNTIMES) {
  for (const form of ['shared', 'static']) {
    describe(`cudart ${runtime.name}, ${form}`, () => {
      let program;
      before(async () => {
        const folder = await runtime.folder();
        const library = join(folder, form === 'shared' ? runtime.soname : 'libcudart_static.a');
        program = await cc(join(suiteFolder(), 'runtime'), [
          ...[new URL('runtime.c', import.meta.url), library],
          ...[`-Wl,-rpath,${folder}`, '-ldl', '-lpthread', '-lrt'],
        ]);
      });

      async function answersWith(folder) {
        const env = { LD_LIBRARY_PATH: folder, CUDA_VISIBLE_DEVICES: '' };
        return JSON.parse(outputOf([program], await attemptHarmlessly([program], { env })));
      }

      for (const driver of DRIVERS) {
        it(`answers in a share as on the bare driver ${driver.release}`, async () => {
          const { whole, share } = await driver.install();
          const bare = await answersWith(whole);
          assert.equal(bare.driver, driver.cuda);
          assert.equal(bare.result === INSUFFICIENT_DRIVER, major(runtime.version) > major(driver.cuda));
          assert.deepEqual(await answersWith(share), { ...bare, file: LIBCUDA.standIn });
        });
      }
    });
  }
}

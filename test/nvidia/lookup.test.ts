import assert from 'node:assert/strict';
import { LIBCUDA, STAND_INS } from '../../device-plugin/native/stand-ins.ts';
import { DRIVERS, exportsOf, WHOLE_DRIVERS, wrappedIn } from './drivers.ts';
import { filesByDlsym, procAddresses } from './lookup.ts';

for (const driver of DRIVERS) {
  describe(`looking up functions in a share, on driver ${driver.release}`, () => {
    let installed;
    before(async () => (installed = await driver.install()));

    for (const { stem, soname, standIn, real } of WHOLE_DRIVERS.includes(driver) ? STAND_INS : [LIBCUDA]) {
      it(`finds each export of ${stem} by dlsym, the wrapped ones in the stand-in, and no more`, async () => {
        const file = installed.installation.libraries.get(soname);
        const [exported, wrapped] = [await exportsOf(file), await wrappedIn(soname)];
        assert.ok(exported.length > 250, `${file} has only ${exported.length} functions`);
        const expected = Object.fromEntries([
          ...wrapped.map((name) => [name, '-']),
          ...exported.map((name) => [name, wrapped.includes(name) ? standIn : real]),
        ]);
        const names = Object.keys(expected);
        for (const [library, options] of [[soname], [stem], [file.split('/').pop()], [stem, { deep: true }]])
          assert.deepEqual(await filesByDlsym(installed.share, library, names, options), expected, library);
      });
    }

    it("gets the driver's answer from cuGetProcAddress, with every version of each wrapped function swapped", async () => {
      const exported = await exportsOf(installed.installation.libraries.get(LIBCUDA.soname));
      const wrapped = (await wrappedIn(LIBCUDA.soname)).filter((name) => exported.includes(name));
      const answers = await procAddresses(installed);
      const expected = answers.map(({ name, symbol }) => ({
        name,
        symbol,
        file: wrapped.includes(symbol) ? LIBCUDA.standIn : LIBCUDA.real,
        given: symbol,
      }));
      assert.deepEqual(answers, expected);

      // An answer that is no export could be neither wrapped nor audited.
      assert.deepEqual(
        answers.filter(({ symbol }) => !exported.includes(symbol)),
        [],
      );
      assert.deepEqual(
        wrapped.filter((name) => !answers.some(({ symbol }) => symbol === name)),
        [],
      );
    });
  });
}

describe('a function that came after driver 535', () => {
  it('is not found in a share on 535, and is wrapped on 595', async () => {
    const fileOn = async (driver) =>
      (await filesByDlsym((await driver.install()).share, LIBCUDA.soname, ['cuCtxCreate_v4'])).cuCtxCreate_v4;
    assert.deepEqual([await fileOn(DRIVERS[0]), await fileOn(DRIVERS.at(-1))], ['-', LIBCUDA.standIn]);
  });
});

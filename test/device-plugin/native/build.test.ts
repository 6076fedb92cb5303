import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { STAND_INS } from '../../../device-plugin/native/stand-ins.ts';

describe('the built stand-ins', () => {
  for (const { soname } of STAND_INS) {
    it(`need no glibc newer than Enterprise Linux 8's 2.28: ${soname}`, () => {
      const library = readFileSync(new URL(`../../../dist/native/${soname}`, import.meta.url), 'latin1');
      const minors = [...library.matchAll(/GLIBC_2\.(\d+)/g)].map(([, minor]) => Number(minor));
      assert.ok(minors.length > 0);
      assert.deepEqual(
        minors.filter((minor) => minor > 28),
        [],
      );
    });
  }
});

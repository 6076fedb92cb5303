import fs from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import sinon from 'sinon';

/** A full disk, a read-only one and a broken one. */
export const DISK_ERRORS = ['ENOSPC', 'EROFS', 'EIO'];

/**
 * Makes one call of `node:fs/promises`, or one of a file that it has opened, fail with `code` for the paths that
 * match. Gives a function that mends it, as the end of the test does.
 */
export function failCall(scratch, call, pattern, code) {
  const fail = (path) => Promise.reject(Object.assign(new Error(`${code}: ${call} '${path}'`), { code }));
  const isOfFile = ['writeFile', 'sync'].includes(call);
  const name = isOfFile ? 'open' : call;
  const real = fs[name];
  const stub = sinon.stub(fs, name).callsFake(async (path, ...rest) => {
    if (!pattern.test(path)) return real(path, ...rest);
    return isOfFile ? Object.assign(await real(path, ...rest), { [call]: () => fail(path) }) : fail(path);
  });
  syncBuiltinESMExports();
  const mend = () => (stub.restore(), syncBuiltinESMExports());
  scratch.defer(mend);
  return mend;
}

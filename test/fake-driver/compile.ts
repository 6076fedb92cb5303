import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { cachedCc, cc } from '../cc.ts';

/** It holds the place of the driver's root in a compiled file, so that one build serves every root. */
const ROOT_PLACEHOLDER = '@BUILT_ROOT@';

/** The file with the fake GPUs, below the root. Named like a driver's library, it is mounted into containers too. */
export const ledgerPath = (version) => `usr/lib64/libnvidia-fake-ledger.so.${version}`;

/**
 * Builds one of the fake driver's files from `sources`, which are relative to this folder. A build with `extraFlags`
 * is not cached, since they may name any file.
 */
export async function compile(output, { root, version }, { sources, flags, extraFlags = [] }) {
  const urls = [...sources, 'ledger.c'].map((name) => new URL(name, import.meta.url));
  const all = [`-DLEDGER_PATH="${ledgerPath(version)}"`, `-DBUILT_ROOT="${ROOT_PLACEHOLDER}"`, ...flags];
  const built = extraFlags.length > 0 ? cc(output, [...extraFlags, ...urls, ...all]) : cachedCc(urls, all);
  const content = readFileSync(await built);
  content.write(`${root}\0`, content.indexOf(ROOT_PLACEHOLDER));
  // A process may have the old file mapped.
  rmSync(output, { force: true });
  writeFileSync(output, content);
  chmodSync(output, 0o755);
  return output;
}

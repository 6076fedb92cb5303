import { readdirSync } from 'node:fs';
import { mkdir, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { compile } from './compile.ts';

/** What a context holds, as on an H200. */
export const CONTEXT_MIB = 518;
const SOURCES = new URL('cuda/', import.meta.url);

/**
 * Adds a fake libcuda to a driver from `buildFakeDriver`, and gives its file. Call it before an agent loads that
 * driver. cuda/driver.h describes it.
 */
export async function addFakeCuda({ root, version }, ccFlags = []) {
  const folder = join(root, 'usr/lib64');
  const file = `libcuda.so.${version}`;
  const sources = readdirSync(SOURCES).filter((name) => name.endsWith('.c'));
  await mkdir(join(root, 'dev/shm'), { recursive: true });
  await compile(
    join(folder, file),
    { root, version },
    {
      sources: sources.map((name) => `cuda/${name}`),
      flags: [
        ...[
          '-shared',
          '-fPIC',
          '-Wl,-soname,libcuda.so.1',
          '-Wl,-Bsymbolic,-z,nodelete',
          '-ldl',
          '-lpthread',
        ],
        // The entry points take the real ones' parameters, many of which a fake has no use for.
        '-Wno-unused-parameter',
      ],
      extraFlags: ccFlags,
    },
  );
  await rm(join(folder, 'libcuda.so.1'), { force: true });
  await symlink(file, join(folder, 'libcuda.so.1'));
  return join(folder, file);
}

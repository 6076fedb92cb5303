import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { codeOf, messageOf } from '../../shared/service/ration-error.js';
import { COMPAT_FOLDER, STAND_INS } from './stand-ins.js';

const FLAGS = [
  ...['-std=c11', '-O2', '-Wall', '-Wextra', '-Werror', '-D_GNU_SOURCE'],
  ...['-shared', '-fPIC', '-fvisibility=hidden', '-Wl,-Bsymbolic,--no-as-needed,-z,nodelete'],
  // An RPATH, unlike a RUNPATH, also serves the real library's own dlopen, and comes before LD_LIBRARY_PATH.
  // So an image's libcuda gets its own JIT compiler, wherever the node's is on the path.
  '-Wl,--disable-new-dtags',
  // Some compilers fortify by default, with functions that an older glibc lacks.
  '-U_FORTIFY_SOURCE',
];
const NVML_SOURCES = ['nvml.c', 'usage-file.c', 'limits-file.c'];

/**
 * glibc 2.34 moved these into libc, under a symbol version that older ones lack. Linked against placeholders,
 * they carry no version, and are found in whichever library has them.
 */
const MOVED_FUNCTIONS = {
  'libdl.so.2': ['dlerror', 'dlopen', 'dlsym'],
  'libpthread.so.0': [
    'pthread_create',
    'pthread_mutex_trylock',
    'pthread_once',
    'pthread_sigmask',
    'pthread_timedjoin_np',
  ],
};

export interface BuildOptions {
  /** The folder with the C files. */
  sources: string;
  /** Where the stand-ins look for their real libraries, after an image's cuda-compat and before their own folder. */
  realFolder?: string;
  ccFlags?: readonly string[];
}

async function cc(args: readonly string[]): Promise<void> {
  try {
    await promisify(execFile)('cc', args);
  } catch (cause) {
    const reason = codeOf(cause) === 'ENOENT' ? 'there is no `cc`; install a C compiler' : messageOf(cause);
    throw new Error(`cannot build the stand-in libraries: ${reason}`, { cause });
  }
}

/** A library that is only there to be linked against. */
async function placeholder(dir: string, name: string, functions: readonly string[] = []): Promise<string> {
  const path = join(dir, name);
  await writeFile(`${path}.c`, functions.map((each) => `void ${each}(void) {}\n`).join(''));
  await cc(['-w', '-fno-builtin', '-shared', '-nostdlib', `-Wl,-soname,${name}`, '-o', path, `${path}.c`]);
  return path;
}

/** Builds both stand-ins into `dir`. It needs `cc`, and neither a driver nor the CUDA toolkit. */
export async function buildStandIns(dir: string, options: BuildOptions): Promise<void> {
  const { sources, realFolder, ccFlags = [] } = options;
  await mkdir(dir, { recursive: true });
  const work = await mkdtemp(join(dir, 'build-'));
  try {
    const glibc = await Promise.all(
      Object.entries(MOVED_FUNCTIONS).map(([name, functions]) => placeholder(work, name, functions)),
    );
    const cudaSources = (await readdir(sources)).filter((name) => name.endsWith('.c') && name !== 'nvml.c');
    const rpath = [...(realFolder ? [COMPAT_FOLDER, realFolder] : []), '$ORIGIN'].join(':');
    for (const { soname, real } of STAND_INS) {
      const files = (soname === 'libcuda.so.1' ? cudaSources : NVML_SOURCES).map((name) =>
        join(sources, name),
      );
      await cc([
        ...[...FLAGS, ...ccFlags, `-Wl,-soname,${soname},-rpath,${rpath}`, '-o', join(work, soname)],
        ...[...files, await placeholder(work, real), ...glibc],
      ]);
      await rename(join(work, soname), join(dir, soname));
    }
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}

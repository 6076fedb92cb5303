import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { cc } from '../cc.ts';
import { ptxas } from '../nvidia/toolkit.ts';

export const REAL_COMPAT_VERSION = '595.45.04';
/** The folder of NVIDIA's own, which is fetched with the toolkit. */
export const realCompat = async () => join(await ptxas(), '../../cuda-compat');

/** As in the real one. */
export const NOTE = {
  format: 1,
  driver: [535, 570, 580, 590, 595],
  device: [1, 2, 7, 8, 9, 10, 11, 12, 13, 14],
};
export const JIT_COMPILER = 'libnvidia-ptxjitcompiler.so.1';

/** Builds `folder/STEM.VERSION` from C text, with a link for its soname, and gives the file. */
export async function addLibrary(folder, soname, version, source = '') {
  const name = soname.replace(/(?<=\.so\.).*/, version);
  const file = join(folder, name);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(`${file}.c`, source);
  await cc(file, ['-shared', '-fPIC', '-nostdlib', `-Wl,-soname,${soname}`, `${file}.c`]);
  rmSync(`${file}.c`);
  symlinkSync(name, join(folder, soname));
  return file;
}

export const addJitCompiler = (folder, version) =>
  addLibrary(folder, JIT_COMPILER, version, `const char *jitVersion(void) { return "${version}"; }`);

/** C text that gives a library the note in which cuda-compat says what it runs on. */
export function noteSource(note) {
  const text = typeof note === 'string' ? note : JSON.stringify(note);
  return `__attribute__((section(".note.cuda.fwd_compatibility"), aligned(4), used))
    static const struct { unsigned owner_size, size, type; char owner[20], text[${(text.length + 4) & ~3}]; } note =
      {19, ${text.length + 1}, 0, "NVIDIA Corporation", ${JSON.stringify(text)}};\n`;
}

/** Fills `folder` as NVIDIA's package does. Its libcuda fails as one does on the wrong driver. `note` may be null. */
export async function addCompat(folder, version, note = NOTE) {
  const functions = 'int cuInit(void) { return 803; } int cuOnlyInCompat(void) { return 0; }';
  await addLibrary(folder, 'libcuda.so.1', version, (note ? noteSource(note) : '') + functions);
  symlinkSync('libcuda.so.1', join(folder, 'libcuda.so'));
  await addJitCompiler(folder, version);
}

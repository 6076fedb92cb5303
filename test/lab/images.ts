import { copyFileSync, chmodSync, mkdirSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { packImage } from './archive.ts';
import { cached } from './cache.ts';
import { run } from './command.ts';
import { linkedProgram } from './programs.ts';

/** busybox alone. It is also the sandbox image. */
export const BUSYBOX_IMAGE = 'lab.test/busybox:1';
/** busybox and fio. It is loaded only in a lab that was started with `fio`. */
export const FIO_IMAGE = 'lab.test/fio:1';

function copyInto(root, path, source) {
  mkdirSync(dirname(join(root, path)), { recursive: true });
  copyFileSync(source, join(root, path));
  chmodSync(join(root, path), 0o755);
}

export async function addBusybox(root, busybox) {
  for (const dir of ['dev', 'etc', 'proc', 'sys', 'tmp']) mkdirSync(join(root, dir), { recursive: true });
  chmodSync(join(root, 'tmp'), 0o1777);
  copyInto(root, 'bin/busybox', busybox);
  const applets = (await run([busybox, '--list'])).trim().split('\n');
  for (const applet of applets) if (applet !== 'busybox') symlinkSync('busybox', join(root, 'bin', applet));
}

/** Copies a program to `/bin`, its libraries to `/lib`, and its loader to where it expects it. */
export async function addLinked(root, { path, env }) {
  copyInto(root, join('bin', basename(path)), path);
  for (const [, name, file] of (await run(['ldd', path], { env })).matchAll(/^\s*(?:(\S+) => )?(\/\S+)/gm))
    copyInto(root, name ? join('lib', name) : file, file);
}

/** Builds an archive for `ctr images import` from the tree that `fill` makes, and gives its path. */
export async function image(name, tag, fill, signal) {
  const build = async (entry, work) => {
    await fill(join(work, 'root'));
    await packImage(work, tag, join(entry, 'image.tar'), { Env: ['PATH=/bin'], Cmd: ['sleep', 'inf'] });
  };
  return join(await cached(`image-${name}`, build, signal), 'image.tar');
}

export function busyboxImage(busybox, signal) {
  return image('busybox', BUSYBOX_IMAGE, (root) => addBusybox(root, busybox), signal);
}

export function fioImage(busybox, signal) {
  const fill = async (root) => {
    await addBusybox(root, busybox);
    await addLinked(root, await linkedProgram('fio', ['fio'], signal));
  };
  return image('fio', FIO_IMAGE, fill, signal);
}

// Changes to a folder that containers have mounted. Since Linux 6.19, root in a container can take a delegation, a
// kind of lease, on a folder or a file that it may only read. Every change there then waits for that container, so
// these functions give up instead.
import { close, closeSync, constants, fchmod, fsync, readdirSync, statSync, writeFile } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { codeOf, ignoring } from '../../shared/service/index.js';
import { interruptibleCall, O_CLOEXEC } from '../native/system-calls.js';

const CREATE = constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK | O_CLOEXEC;

/** A container is in the way. That is no fault of the node or of the agent. */
export class LeasedError extends Error {
  readonly code = 'leased';
}

async function change(...call: Parameters<typeof interruptibleCall>): Promise<number> {
  return interruptibleCall(...call).catch((cause: unknown) => {
    if (codeOf(cause) !== 'EINTR' && codeOf(cause) !== 'EAGAIN') throw cause;
    const path = String(call[1]);
    throw new LeasedError(`a container holds a lease on ${path} or its folder; end that process`, { cause });
  });
}

/** Its parents are made too, and must be out of every container's sight. */
export async function makeFolder(dir: string, mode: number): Promise<void> {
  if (!statSync(dir, { throwIfNoEntry: false })) {
    if (!statSync(dirname(dir), { throwIfNoEntry: false })) await mkdir(dirname(dir), { recursive: true });
    await change('mkdir', dir, mode).catch(ignoring('EEXIST'));
  }
  await setMode(dir, mode);
}

/** Makes an empty file, unless there is one. */
export async function makeFile(path: string, mode: number): Promise<void> {
  if (!statSync(path, { throwIfNoEntry: false })) closeSync(await change('open', path, CREATE, mode));
  await setMode(path, mode);
}

async function setMode(path: string, mode: number): Promise<void> {
  if ((statSync(path).mode & 0o777) !== mode) await change('chmod', path, mode);
}

export interface ReplaceOptions {
  /** Default 644. */
  mode?: number;
  /** Whether a power cut must leave all of it or none. */
  sync?: boolean;
  /** Runs while the new file is still open, and so before a container can lease it. */
  readBack?: (() => Promise<void>) | undefined;
}

/** A reader finds all of the old content or all of the new. */
export async function replaceFile(
  path: string,
  content: string | Buffer,
  { mode = 0o644, sync = false, readBack }: ReplaceOptions = {},
): Promise<void> {
  const next = join(dirname(path), `.${basename(path)}`);
  const fd = await change('open', next, CREATE | constants.O_TRUNC, mode);
  try {
    await promisify(writeFile)(fd, content);
    await promisify(fchmod)(fd, mode);
    if (sync) await promisify(fsync)(fd);
    await change('rename', next, path);
    await readBack?.();
  } finally {
    await promisify(close)(fd);
  }
}

export async function linkFile(file: string, path: string): Promise<void> {
  await change('link', file, path);
}

/** Removes a file, or a folder with all in it. One that is leased stays, for the next sweep. */
export async function sweepAway(path: string): Promise<void> {
  await remove(path).catch(ignoring('leased'));
}

export async function remove(path: string): Promise<void> {
  try {
    await change('unlink', path);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return;
    if (codeOf(error) !== 'EISDIR') throw error;
    for (const name of readdirSync(path)) await remove(join(path, name));
    await change('rmdir', path).catch(ignoring('ENOENT'));
  }
}

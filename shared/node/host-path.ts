import { readlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ignoring, RationError } from '../service/ration-error.js';

/** The kernel's own limit. */
const MAX_LINKS = 40;

/**
 * As `realpath` for a process whose root is `root`, such as /proc/1/root: an absolute link stays below it.
 * The result is a path as that process sees it. What does not exist is kept as it is.
 */
export async function resolveUnder(root: string, path: string): Promise<string> {
  const names = path.split('/');
  let resolved = '/';
  let links = 0;
  for (let name = names.shift(); name !== undefined; name = names.shift()) {
    const next = name === '..' ? dirname(resolved) : join(resolved, name);
    const isStep = name !== '' && name !== '.' && name !== '..';
    const target = isStep
      ? await readlink(join(root, next)).catch(ignoring('EINVAL', 'ENOENT', 'ENOTDIR'))
      : undefined;
    if (target === undefined) {
      resolved = next;
      continue;
    }
    if (++links > MAX_LINKS) throw new RationError('invalid', `${path} has a loop of links`);
    if (target.startsWith('/')) resolved = '/';
    names.unshift(...target.split('/'));
  }
  return resolved;
}

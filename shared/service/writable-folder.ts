import { access, constants, realpath, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { codeOf, ignoring, messageOf } from './ration-error.js';

/**
 * Why the folder that `flag` names cannot be written, or undefined if it can. An agent makes a folder if it must, so
 * it is enough that it could. Nothing is written.
 */
export async function whyUnwritable(
  folder: string,
  flag: string,
): Promise<{ detail: string; fix: string } | undefined> {
  try {
    const nearest = await nearestExisting(folder);
    if (!(await stat(nearest)).isDirectory())
      return { detail: `${nearest} is not a folder`, fix: `move it away, or set ${flag}` };
    await access(nearest, constants.W_OK);
    return undefined;
  } catch (error) {
    return {
      detail: `${folder} cannot be written (${codeOf(error) ?? messageOf(error)})`,
      fix: `run as root, mount it read-write, or set ${flag}`,
    };
  }
}

/** With its links resolved. */
export async function nearestExisting(path: string): Promise<string> {
  return (await realpath(path).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? nearestExisting(dirname(path));
}

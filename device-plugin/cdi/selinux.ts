import { lstatSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ignoring, type Logger, messageOf } from '../../shared/service/index.js';
import { interruptibleCall, systemCall } from '../native/system-calls.js';

/** Every container may use this type. Its level has no category, so that the neighbours on a GPU see each other's pages. */
const CONTAINER_FILE = 'system_u:object_r:container_file_t:s0';
const ATTRIBUTE = 'security.selinux';
const MAX_LABEL_BYTES = 4096;

/** The label for what containers mount. Undefined where SELinux is off, or its policy has no such type. */
export function containerLabel(procRoot: string): string | undefined {
  try {
    // The kernel takes only a label that is valid, and changes nothing. Pods do not mount this filesystem.
    writeFileSync(join(procRoot, '1/root/sys/fs/selinux/context'), `${CONTAINER_FILE}\0`, { flag: 'r+' });
    return CONTAINER_FILE;
  } catch {
    return undefined;
  }
}

/** Labels the agent's files that containers mount. Runtimes relabel volumes, but not the mounts of a CDI spec. */
export class Labeller {
  readonly #label: string | undefined;
  readonly #log: Logger;
  #hasWarned = false;

  constructor(procRoot: string, log: Logger) {
    this.#label = containerLabel(procRoot);
    this.#log = log;
  }

  /** Labels `paths`, and the files in `folder`. A file that is made later takes its folder's label. It never rejects. */
  async apply(paths: readonly string[], folder: string): Promise<void> {
    const label = this.#label;
    if (label === undefined) return;
    const onFailure = (error: unknown): void => {
      if (!this.#hasWarned)
        this.#log.warn(
          { reason: messageOf(error) },
          `cannot set the label ${label}, so SELinux may deny containers their GPU`,
        );
      this.#hasWarned = true;
    };
    for (const path of paths) await setLabel(path, label).catch(onFailure);
    await labelEntries(folder, label).catch(onFailure);
  }
}

async function labelEntries(folder: string, label: string): Promise<void> {
  if (!lstatSync(folder, { throwIfNoEntry: false })) return;
  for (const name of readdirSync(folder)) await setLabel(join(folder, name), label).catch(ignoring('ENOENT'));
}

async function setLabel(path: string, label: string): Promise<void> {
  const wanted = Buffer.from(`${label}\0`);
  // A container that holds a lease on the file would make the change wait.
  if (!labelOf(path)?.equals(wanted))
    await interruptibleCall('lsetxattr', path, ATTRIBUTE, wanted, wanted.length, 0);
}

function labelOf(path: string): Buffer | undefined {
  const label = Buffer.alloc(MAX_LABEL_BYTES);
  try {
    return label.subarray(0, systemCall('lgetxattr', path, ATTRIBUTE, label, label.length));
  } catch (error) {
    ignoring('ENODATA')(error);
    return undefined;
  }
}

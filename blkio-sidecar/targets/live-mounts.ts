import { dirname } from 'node:path';
import { type Mount, MountTable } from '../../shared/cgroup/index.js';
import { MountChanges } from './mount-changes.js';

/** One process's mounts, read again only once they have changed. No mount is touched, so a dead one cannot hang us. */
export class LiveMounts {
  readonly #table: MountTable;
  readonly #changes: MountChanges;
  /** Undefined once it may be out of date. */
  #list: readonly Mount[] | undefined;
  #indexed: { list: readonly Mount[]; byMountPoint: Map<string, Mount> } | undefined;

  constructor(procRoot: string, pid: number | 'self') {
    this.#table = new MountTable(procRoot, pid);
    this.#changes = new MountChanges(`${procRoot}/${pid}/mountinfo`);
  }

  /** By mount point. It is the same map for as long as nothing has changed. */
  all(): ReadonlyMap<string, Mount> {
    if (this.#changes.take()) this.#list = undefined;
    const list = (this.#list ??= this.#table.read());
    if (this.#indexed?.list !== list)
      this.#indexed = { list, byMountPoint: new Map(list.map((mount) => [mount.mountPoint, mount])) };
    return this.#indexed.byMountPoint;
  }

  /** The mount on which an absolute path lies, if it has no link in it. */
  under(path: string): Mount | undefined {
    const all = this.all();
    let folder = path;
    while (!all.has(folder) && folder !== dirname(folder)) folder = dirname(folder);
    return all.get(folder);
  }

  close(): void {
    this.#changes.close();
  }
}

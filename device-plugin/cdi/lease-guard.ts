import { closeSync, constants, fstatSync, openSync, statSync } from 'node:fs';
import { visiblePath } from '../../shared/node/driver-libraries-tree.js';
import { coalesce, codeOf } from '../../shared/service/index.js';
import { callUntil, O_CLOEXEC } from '../native/system-calls.js';
import type { CdiSpec } from './spec.js';

interface Guarded {
  readonly flags: number;
  open?: { readonly fd: number; readonly dev: bigint; readonly ino: bigint } | undefined;
  isLeased?: boolean;
}

/**
 * Keeps open each file that a spec mounts, so that no container can lease it. Root in a container may lease a file
 * that it can only read, and others then wait 45 s to open it. But the kernel grants no write lease on a file that
 * another has open, and no read lease on one that another has open for writing.
 */
export class LeaseGuard {
  readonly #files = new Map<string, Guarded>();
  readonly #signal: AbortSignal;

  /**
   * Wins back the files that were leased while no agent ran. Only an open that waits is sure to: the holder could
   * otherwise renew its lease for ever. Each takes a thread of the pool, so they go one at a time.
   */
  readonly #outwait = coalesce(async () => {
    for (const [path, file] of this.#files) {
      if (!file.isLeased || this.#signal.aborted) continue;
      const fd = await callUntil(this.#signal, 'open', visiblePath(path), file.flags | O_CLOEXEC, 0).catch(
        () => undefined,
      );
      if (fd === undefined) continue;
      if (this.#files.get(path) === file) hold(file, fd);
      else closeSync(fd);
    }
  });

  /** It lets go of all files when `signal` aborts. */
  constructor(signal: AbortSignal) {
    this.#signal = signal;
    signal.addEventListener('abort', () => this.sweep([]));
  }

  add(spec: CdiSpec): void {
    if (this.#signal.aborted) return;
    for (const { hostPath, options } of spec.devices[0].containerEdits.mounts) {
      const isWritable = options.includes('rw');
      const known = this.#files.get(hostPath);
      // Read-only files are in nearly every spec, and are left to `repair`.
      if (known && !isWritable) continue;
      const file = known ?? { flags: isWritable ? constants.O_RDWR : constants.O_RDONLY };
      this.#files.set(hostPath, file);
      this.#reopen(hostPath, file);
    }
  }

  /** Opens each file that has been replaced. */
  repair(): void {
    for (const [path, file] of this.#files) this.#reopen(path, file);
  }

  /** Closes the files that are not among `hostPaths`. */
  sweep(hostPaths: readonly string[]): void {
    const needed = new Set(hostPaths);
    for (const [path, file] of this.#files) {
      if (needed.has(path)) continue;
      release(file);
      this.#files.delete(path);
    }
  }

  #reopen(hostPath: string, file: Guarded): void {
    const path = visiblePath(hostPath);
    try {
      const stats = statSync(path, { bigint: true });
      if (!stats.isFile() || (file.open?.dev === stats.dev && file.open.ino === stats.ino)) return;
      hold(file, openSync(path, file.flags | constants.O_NONBLOCK));
    } catch (error) {
      release(file);
      file.isLeased = codeOf(error) === 'EAGAIN';
      if (file.isLeased) void this.#outwait();
    }
  }
}

function hold(file: Guarded, fd: number): void {
  release(file);
  const { dev, ino } = fstatSync(fd, { bigint: true });
  Object.assign(file, { open: { fd, dev, ino }, isLeased: false });
}

function release(file: Guarded): void {
  if (file.open) closeSync(file.open.fd);
  file.open = undefined;
}

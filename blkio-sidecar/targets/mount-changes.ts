import { closeSync, existsSync, openSync, statfsSync } from 'node:fs';
import koffi from 'koffi';

const PROC_SUPER_MAGIC = 0x9fa0;
const POLLPRI = 2;
/** `struct pollfd`. */
const POLL_FD = { size: 8, fd: 0, events: 4 };

/**
 * Asks the kernel whether any mount has come or gone. On a full node, having it print mountinfo instead would be a
 * third of what the sidecar costs when idle.
 */
export class MountChanges {
  readonly #poll = koffi.load(null).func('int poll(void *fds, unsigned long count, int timeoutMs)');
  readonly #path: string;
  #fd: number | undefined;

  constructor(mountinfo: string) {
    this.#path = mountinfo;
  }

  /** Whether there may have been a change since the last call. */
  take(): boolean {
    if (this.#fd === undefined) {
      // Only a file in the real procfs signals changes.
      if (existsSync(this.#path) && statfsSync(this.#path).type === PROC_SUPER_MAGIC)
        this.#fd = openSync(this.#path, 'r');
      return true;
    }
    const request = Buffer.alloc(POLL_FD.size);
    request.writeInt32LE(this.#fd, POLL_FD.fd);
    request.writeInt16LE(POLLPRI, POLL_FD.events);
    return this.#poll(request, 1, 0) !== 0;
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}

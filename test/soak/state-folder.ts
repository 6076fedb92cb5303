import { closeSync, mkdtempSync, openSync, rmSync, statfsSync, statSync, writeSync } from 'node:fs';
import { join } from 'node:path';

const SIZE_MIB = 256;
const TOP_UP_MS = 20;

/** The agents' state folder, on a small filesystem of its own that can be filled. */
export class StateFolder {
  static async mount(lab) {
    const path = mkdtempSync(join(lab.scratch, 'state-'));
    await lab.run(['mount', '--no-mtab', '-t', 'tmpfs', '-o', `size=${SIZE_MIB}m,mode=755`, 'tmpfs', path]);
    return Object.assign(new StateFolder(), { lab, path, ballast: join(path, 'ballast') });
  }

  /** The room that the agents and the tenants leave. */
  get freeMib() {
    const { bavail, bsize } = statfsSync(this.path);
    return (bavail * bsize + (statSync(this.ballast, { throwIfNoEntry: false })?.size ?? 0)) / 2 ** 20;
  }

  /** Keeps it full while `work` runs: what a deleted pod frees is taken again. */
  async whileFull(work) {
    const [fd, zeros] = [openSync(this.ballast, 'w'), Buffer.alloc(2 ** 20)];
    function fill() {
      try {
        for (;;) writeSync(fd, zeros);
      } catch (error) {
        if (error.code !== 'ENOSPC') throw error;
      }
    }
    fill();
    const timer = setInterval(fill, TOP_UP_MS);
    try {
      return await work();
    } finally {
      clearInterval(timer);
      closeSync(fd);
      rmSync(this.ballast);
    }
  }

  unmount() {
    return this.lab.run(['umount', '--no-mtab', '--lazy', this.path]);
  }
}

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { exitOf } from './command.ts';
import { Crashes } from './crashes.ts';
import { Service } from './service.ts';

const GRACE_MS = 5000;

/** A Go program may end a clean shutdown with an error. Its panic is 2, and klog's fatal error is 255. */
export const GO_STOP_STATUSES = [0, 1];

export const logFile = (paths, name) => join(paths.logs, `${name}.log`);
/** It exists while the daemon runs. */
export const pidFile = (paths, name) => join(paths.pids, name);

/** One of the programs that make up the cluster. `probe` throws until it serves. */
export class Daemon extends Service {
  #paths;
  #probe;

  constructor(paths, { name, argv, probe, patience = { timeoutMs: 120_000, intervalMs: 100 } }) {
    super({ patience, crashes: new Crashes(paths.logs) }, { name, argv, stopStatuses: GO_STOP_STATUSES });
    this.#paths = paths;
    this.#probe = probe;
  }

  log() {
    return readFileSync(logFile(this.#paths, this.name), { encoding: 'utf8', flag: 'a+' });
  }

  async spawn() {
    const log = openSync(logFile(this.#paths, this.name), 'a');
    const [program, ...args] = this.argv;
    const child = spawn(program, args, { cwd: '/', detached: true, stdio: ['ignore', log, log] });
    closeSync(log);
    await once(child, 'spawn');
    const file = pidFile(this.#paths, this.name);
    writeFileSync(file, String(child.pid));
    const exited = exitOf(child).finally(() => rmSync(file));
    return { pid: child.pid, exited, kill: (signal) => child.kill(signal) };
  }

  /** Starts it unless it runs, and waits until it serves. */
  async start() {
    await super.start();
    await this.until('come up', this.#probe);
  }

  /** Signals it and waits until it is gone. It has five seconds before it is killed. */
  async stop(signal) {
    const stopped = super.stop(signal);
    // `stopped` has the same outcome.
    const timer = setTimeout(() => super.stop('SIGKILL').catch(() => {}), GRACE_MS);
    return stopped.finally(() => clearTimeout(timer));
  }
}

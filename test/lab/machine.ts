import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { attempt, exitOf } from './command.ts';
import { Crashes } from './crashes.ts';
import { loopDevice } from './loop-device.ts';

/** The machine that kubelet runs on, when that is this one. The VM offers the same methods. */
export class LocalMachine {
  address = '127.0.0.1';
  /** How long to wait for a program on it. */
  patience = { timeoutMs: 90_000, intervalMs: 25 };

  constructor(paths) {
    this.scratch = paths.tmp;
    this.disks = paths.disks;
    /** Undefined outside a lab. */
    this.crashes = paths.logs && new Crashes(paths.logs);
  }

  /** Runs a program to its end, and gives `{ status, stdout, stderr }`. */
  attempt(argv, options) {
    return attempt(argv, options);
  }

  /** Starts a program, passes what it prints to `onOutput`, and gives `{ pid, exited, kill }`. */
  async spawn([program, ...args], { env, onOutput }) {
    const child = spawn(program, args, {
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    for (const stream of [child.stdout, child.stderr])
      stream.setEncoding('utf8').on('data', onOutput).unref();
    // One that a test forgets must not keep it from ending; the lab takes it along.
    child.unref();
    await once(child, 'spawn');
    const kill = (signal) => {
      for (const handle of [child, child.stdout, child.stderr]) handle.ref();
      child.kill(signal);
    };
    return { pid: child.pid, exited: exitOf(child), kill };
  }

  async freePort() {
    const server = createServer().listen(0, this.address);
    await once(server, 'listening');
    const { port } = server.address();
    await once(server.close(), 'close');
    return port;
  }

  /** An empty block device: `{ path, device, release }`. */
  disk(bytes) {
    return loopDevice(this.disks, bytes);
  }
}

import { once } from 'node:events';
import { request } from 'node:http';
import { createInterface } from 'node:readline';
import { statusOf } from '../lab/command.ts';
import { Crashes } from '../lab/crashes.ts';
import { GUEST_ADDRESS, GUEST_SERVER_PORT } from './network.ts';
import { readSettings } from './settings.ts';

async function post(path, body) {
  const call = request({ host: GUEST_ADDRESS, port: GUEST_SERVER_PORT, method: 'POST', path, agent: false });
  const [response] = await once(call.end(JSON.stringify(body)), 'response');
  return response;
}

/** Starts a program through guest-server.js, and gives `{ pid, exited, socket }`. */
async function start(argv, { env, input }, onOutput) {
  const response = await post('/spawn', { argv, env, input });
  return new Promise((started, failed) => {
    const exited = new Promise((resolve) => {
      const lost = () => {
        failed(new Error(`the VM went away before ${argv[0]} started`));
        resolve(statusOf(null, 'SIGHUP'));
      };
      createInterface(response)
        .on('line', (line) => {
          const { pid, error, stdout, stderr, exit } = JSON.parse(line);
          if (pid) started({ pid, exited, socket: response.socket });
          else if (error) failed(new Error(`in the VM: ${error}`));
          else if (exit) resolve(statusOf(exit.code, exit.signal));
          else onOutput(stdout ?? stderr, stdout ? 'stdout' : 'stderr');
        })
        .on('error', lost)
        .on('close', lost);
    });
  });
}

/** The VM, with the methods of `LocalMachine` that run programs. */
export class Guest {
  address = GUEST_ADDRESS;
  scratch = '/tmp';
  /** Under emulation all is slow, and each question takes time from what is being waited for. */
  patience = { timeoutMs: 300_000, intervalMs: 500 };
  #lastPort = 20_000;

  constructor(paths) {
    this.crashes = new Crashes(paths.logs);
    this.emulated = readSettings(paths).accelerator === 'tcg';
  }

  async attempt(argv, options = {}) {
    const output = { stdout: '', stderr: '' };
    const { exited } = await start(argv, options, (text, stream) => (output[stream] += text));
    return { status: await exited, ...output };
  }

  async spawn(argv, { env, onOutput }) {
    const { pid, exited, socket } = await start(argv, { env }, onOutput);
    socket.unref();
    const kill = async (signal) => {
      socket.ref();
      (await post('/kill', { pid, signal })).resume();
    };
    return { pid, exited, kill };
  }

  /** Nothing else in the VM listens in this range, and the kernel hands out only higher ones. */
  async freePort() {
    return ++this.#lastPort;
  }
}

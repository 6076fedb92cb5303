// All daemons are children of the lab's first program, which therefore sees each exit. Tests ask it to stop and
// start them, through a socket.
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { logFile, pidFile } from './daemon.ts';

/** In the lab's own /run. */
const SOCKET = '/run/ration-lab.sock';

/** Answers `/NAME/start?flag=FLAG` and `/NAME/stop/SIGNAL` when that is done, or with the error. */
export async function serveDaemonControl(daemons) {
  const usualArgv = new Map(daemons.map(({ name, argv }) => [name, argv]));
  const server = createServer(async ({ url }, response) => {
    const { pathname, searchParams } = new URL(url, 'http://lab');
    const [, name, verb, signal] = pathname.split('/');
    try {
      const daemon = daemons.find((each) => each.name === name);
      const [usual, flags] = [usualArgv.get(name), searchParams.getAll('flag')];
      // A systemd unit in the VM has no argv, and takes no flags.
      if (verb === 'start') daemon.argv = flags.length > 0 ? [...usual, ...flags] : usual;
      await (verb === 'start' ? daemon.start() : daemon.stop(signal));
      response.end();
    } catch (error) {
      response.writeHead(500).end(error.message);
    }
  });
  await once(server.listen(SOCKET), 'listening');
}

/** A `Daemon` as a test sees it. `start` and `stop` throw if it has crashed. */
export class DaemonControl {
  #paths;

  constructor(paths, name) {
    this.#paths = paths;
    this.name = name;
  }

  /** Its process id, or undefined while it is not running. */
  get pid() {
    const file = pidFile(this.#paths, this.name);
    return existsSync(file) ? Number(readFileSync(file, 'utf8')) : undefined;
  }

  log() {
    return readFileSync(logFile(this.#paths, this.name), 'utf8');
  }

  /** `flags` follow its usual ones, for this start only. */
  start(flags = []) {
    return this.#ask(`start?${new URLSearchParams(flags.map((flag) => ['flag', flag]))}`);
  }

  stop(signal = 'SIGTERM') {
    return this.#ask(`stop/${signal}`);
  }

  async restart(signal) {
    await this.stop(signal);
    await this.start();
  }

  async #ask(action) {
    const call = request({
      socketPath: SOCKET,
      method: 'POST',
      path: `/${this.name}/${action}`,
      agent: false,
    });
    const [response] = await once(call.end(), 'response');
    const message = await text(response);
    if (response.statusCode !== 200) throw new Error(message);
  }
}

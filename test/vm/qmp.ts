import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

export const qmpSocket = (paths) => join(paths.data, 'qmp');

/** A client of QEMU's machine protocol. */
export class Qmp {
  #path;
  /** QEMU serves one connection at a time. */
  #last = Promise.resolve();

  constructor(paths) {
    this.#path = qmpSocket(paths);
  }

  /** Runs a command and gives its result. A refusal throws. */
  execute(command, args) {
    const result = this.#last.then(() => this.#call(command, args));
    this.#last = result.catch(() => {});
    return result;
  }

  async #call(command, args) {
    const socket = connect(this.#path);
    socket.write(JSON.stringify({ execute: 'qmp_capabilities' }));
    socket.write(JSON.stringify({ execute: command, arguments: args, id: command }));
    try {
      for await (const line of createInterface(socket)) {
        const reply = JSON.parse(line);
        if (reply.error) throw new Error(`QEMU refused ${command}: ${reply.error.desc}`);
        if (reply.id === command) return reply.return;
      }
      throw new Error(`QEMU went away before it answered ${command}`);
    } finally {
      socket.destroy();
    }
  }
}

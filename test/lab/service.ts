import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../eventually.ts';
import { statusOf } from './command.ts';
import { crashMessage, excerpt } from './crashes.ts';
import { knownCrash } from './known-crashes.ts';

const RESTART_DELAY_MS = 500;

/**
 * A program that runs until it is stopped. Any other end is a crash, which goes to its machine's `crashes`.
 * After a known crash the program is started again. After any other, `start` and `stop` throw.
 *
 * `stopStatuses` are the exit statuses with which it may answer `stop`, besides dying of the signal.
 */
export class Service {
  #machine;
  #stopStatuses;
  #process;
  #output = '';
  #running = false;
  #signals = [];
  #ended;
  #crash;

  constructor(machine, { name, argv, env, stopStatuses = [0] }) {
    this.#machine = machine;
    this.#stopStatuses = stopStatuses;
    Object.assign(this, { name, argv, env });
  }

  get pid() {
    return this.#process?.pid;
  }

  get running() {
    return this.#running;
  }

  /** All that it has printed, over all its starts. */
  log() {
    return this.#output;
  }

  /** Starts the process, and gives `{ pid, exited, kill }`. */
  spawn() {
    return this.#machine.spawn(this.argv, { env: this.env, onOutput: (text) => (this.#output += text) });
  }

  /** Starts it, or starts it again with the same arguments. Does not wait until it is ready. */
  async start() {
    this.#throwIfCrashed();
    if (this.#running) return this;
    this.#signals = [];
    await this.#launch();
    this.#running = true;
    this.#ended = this.#supervise().finally(() => (this.#running = false));
    return this;
  }

  /** Waits until `check` stops throwing. If it never does, or the program exits, the error shows the log. */
  async until(goal, check) {
    try {
      await eventually(() => this.running && check(), this.#machine.patience);
      if (!this.running) throw new Error(`it exited with ${await this.#ended}`);
    } catch (cause) {
      throw new Error(`${this.name} did not ${goal}: ${cause.message}\n${excerpt(await this.log())}`, {
        cause,
      });
    }
  }

  /** Sends SIGTERM, if it runs, and gives its exit status. */
  async stop(signal = 'SIGTERM') {
    if (this.#running) {
      this.#signals.push(signal);
      await this.#process.kill(signal);
    }
    const status = await this.#ended;
    this.#throwIfCrashed();
    return status;
  }

  kill() {
    return this.stop('SIGKILL');
  }

  /** Sends SIGSTOP, and gives its exit status once something else has killed it. */
  freeze() {
    this.#signals.push('SIGKILL');
    return this.stop('SIGSTOP');
  }

  async #launch() {
    const logStart = (await this.log()).length;
    this.#process = { ...(await this.spawn()), logStart };
  }

  /** Gives the exit status, once the program has ended for good. */
  async #supervise() {
    for (;;) {
      const status = await this.#process.exited;
      if (this.#answersStop(status)) return status;
      const log = (await this.log()).slice(this.#process.logStart);
      const crash = { program: this.name, status, log, emulated: this.#machine.emulated };
      const known = knownCrash(crash);
      this.#machine.crashes?.record({ ...crash, known });
      if (!known) {
        this.#crash = crash;
        return status;
      }
      await sleep(RESTART_DELAY_MS);
      if (this.#signals.length > 0) return status;
      await this.#launch();
      // A `stop` during the launch has signalled the process that was already dead.
      for (const signal of this.#signals) await this.#process.kill(signal);
    }
  }

  #answersStop(status) {
    return this.#signals.some((signal) => [statusOf(null, signal), ...this.#stopStatuses].includes(status));
  }

  #throwIfCrashed() {
    if (this.#crash) throw new Error(crashMessage(this.#crash));
  }
}

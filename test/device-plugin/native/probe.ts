import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { cachedCc, cc } from '../../cc.ts';
import { exitOf } from '../../lab/command.ts';

export const MIB = 2 ** 20;
export const OUT_OF_MEMORY = 2;
const SOURCES = new URL('probe/', import.meta.url);

/** Builds the program in probe/, linked against the driver's file `libcuda`. */
export async function buildProbe(output, libcuda, ccFlags) {
  const sources = readdirSync(SOURCES).filter((name) => name.endsWith('.c'));
  const object = await cachedCc(
    sources.map((name) => new URL(name, SOURCES)),
    // Every command has the same signature.
    [...ccFlags, '-Wno-unused-parameter', '-r', '-nostdlib'],
  );
  return cc(output, [...ccFlags, object, libcuda, '-ldl', '-lpthread']);
}

/** A running probe. The files in probe/ describe its commands. */
export class Probe {
  #child;
  #clock;
  #lines;
  #errors;
  #exited;
  #asking = false;

  constructor([program, ...args], spawnOptions, clock = performance) {
    this.#clock = clock;
    this.#child = spawn(program, args, spawnOptions);
    this.#child.stdin.on('error', () => {});
    this.#lines = createInterface({ input: this.#child.stdout })[Symbol.asyncIterator]();
    this.#errors = text(this.#child.stderr);
    this.#exited = exitOf(this.#child);
  }

  /** Gives CUDA's `result`, and the `numbers` that the command replies with. */
  async ask(command) {
    this.#asking = true;
    this.#child.stdin.write(`${command}\n`);
    const { value, done } = await this.#lines.next();
    if (done)
      throw new Error(`"${command}" ended the probe with ${await this.#exited}: ${await this.#errors}`);
    this.#asking = false;
    const numbers = value.split(' ').map(Number);
    return { result: numbers.pop(), numbers };
  }

  /** Runs commands that must succeed, and gives the numbers of the last. */
  async do(...commands) {
    let reply;
    for (const command of commands) {
      reply = await this.ask(command);
      assert.equal(reply.result, 0, `"${command}" gave CUDA error ${reply.result}`);
    }
    return reply.numbers;
  }

  async isRefused(command) {
    const { result } = await this.ask(command);
    assert.equal(result, OUT_OF_MEMORY, `"${command}" gave ${result}, and not CUDA's out-of-memory error`);
  }

  async freeMib() {
    return (await this.do('info'))[0] / MIB;
  }

  /** How many milliseconds the commands take. */
  async time(...commands) {
    const start = this.#clock.now();
    await this.do(...commands);
    return this.#clock.now() - start;
  }

  async kill() {
    this.#child.kill('SIGKILL');
    await this.#exited;
  }

  /** Lets it end by itself, and fails on a crash or a sanitizer's report. One that is in a command is killed. */
  async close() {
    if (this.#asking || this.#child.killed) return this.kill();
    this.#child.stdin.end();
    const [status, errors] = [await this.#exited, await this.#errors];
    assert.equal(status, 0, errors);
    assert.doesNotMatch(errors, /Sanitizer/);
  }
}

import assert from 'node:assert/strict';
import { closeSync, openSync, readFileSync, writeFileSync, writeSync } from 'node:fs';
import { cachedCc } from '../cc.ts';
import { eventually } from '../eventually.ts';

/** The first fields of `struct simulation`, in their order. Times are nanoseconds. */
const FIELDS = ['now', 'stopsAt', 'commands', 'backgroundStalledUntil', 'backgroundDelay', 'mutexDelay'];
const FILE_BYTES = 8192;
const NEVER = 2n ** 62n;
const nsOf = (ms) => BigInt(Math.round(ms * 1e6));

let library;

/** Makes a clock in `file`. Programs that get its `env` run in its time: simulated-clock.c describes how. */
export async function simulatedClock(file) {
  library ??= cachedCc([new URL('simulated-clock.c', import.meta.url)], ['-O2', '-shared', '-fPIC', '-ldl']);
  const get = (field) => readFileSync(file).readBigInt64LE(8 * FIELDS.indexOf(field));
  function set(field, value) {
    const fd = openSync(file, 'r+');
    writeSync(fd, BigInt64Array.of(value), 0, 8, 8 * FIELDS.indexOf(field));
    closeSync(fd);
  }
  writeFileSync(file, Buffer.alloc(FILE_BYTES));
  set('now', nsOf(1e6));
  set('stopsAt', NEVER);

  /** Calls `start`, and lets time run for `ms` only, until `check` passes and `act` has been called. */
  async function withStop(ms, start, check, act) {
    set('stopsAt', get('now') + nsOf(ms));
    const work = start();
    await Promise.race([eventually(check, { intervalMs: 2 }), work]);
    act?.();
    set('stopsAt', NEVER);
    return work;
  }

  return {
    env: { LD_PRELOAD: await library, SIMULATED_CLOCK: file, ASAN_OPTIONS: 'verify_asan_link_order=0' },

    /** In milliseconds. */
    now: () => Number(get('now')) / 1e6,

    /** Calls each function, which sends a command to a process of its own. The commands begin at one moment. */
    together: (senders) =>
      withStop(
        0,
        () => Promise.all(senders.map((send) => send())),
        () => assert.equal(Number(get('commands')), senders.length),
      ),

    /** Calls `act` when `work()` has run for `ms`. */
    interrupt: (work, ms, act) => withStop(ms, work, () => assert.ok(get('now') >= get('stopsAt')), act),

    /** The libraries' own threads, such as the pacer's, get no CPU for the next `ms`. */
    stallBackground: (ms) => set('backgroundStalledUntil', get('now') + nsOf(ms)),
    /** Those threads wake this late, each time. */
    delayBackground: (ms) => set('backgroundDelay', nsOf(ms)),
    /** A program's thread that has waited for a mutex wakes this late, as on a busy CPU. */
    delayMutexWaiters: (ms) => set('mutexDelay', nsOf(ms)),
  };
}

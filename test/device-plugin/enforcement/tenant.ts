import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { cachedCc } from '../../cc.ts';
import { exitOf } from '../../lab/command.ts';

export const buildTenant = () => cachedCc([new URL('tenant.c', import.meta.url)]);

/**
 * Call inside `describe`. Gives a function that runs tenant.c until the test ends, and gives its `pid`, the `words`
 * that it printed, and `stop()`. `command` is what runs it, if not this machine.
 */
export function useTenant() {
  const running = [];
  afterEach(() => Promise.all(running.splice(0).map((stop) => stop())));
  return async (args, command) => {
    const [program, ...first] = command ?? [await buildTenant()];
    const child = spawn(program, [...first, ...args.map(String)], { stdio: ['pipe', 'pipe', 'inherit'] });
    const exited = exitOf(child);
    const stop = () => (child.stdin.end(), exited);
    child.stdin.on('error', () => {});
    running.push(stop);
    const { value, done } = await createInterface({ input: child.stdout })[Symbol.asyncIterator]().next();
    assert.ok(!done, `tenant ${args.join(' ')} failed`);
    return { pid: child.pid, words: value.split(' ').filter(Boolean), stop };
  };
}

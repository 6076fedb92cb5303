import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { childrenOf } from '../../bench/process-usage.ts';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';

const TICK_MS = 15;
/** Well past the 25 ticks after which a frozen process is ended. */
const LONG_MS = 40 * TICK_MS;
const GUARD = new URL('../../../dist/shared/service/freeze-guard/guard.js', import.meta.url);
/** It runs each line of its input, and says so. */
const PROGRAM = `
  import os from 'node:os';
  import { createInterface } from 'node:readline';
  import { startFreezeGuard } from '${GUARD}';
  const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
  process.stdout.write('');
  const lines = createInterface(process.stdin);
  startFreezeGuard('gpu', { error: ({ reason }) => console.log(reason) }, ${TICK_MS});
  for await (const line of lines) { await eval(line); console.log('done'); }`;
const AS_PID_1 = ['unshare', '--map-root-user', '--pid', '--fork', '--kill-child', '--mount-proc'];

describe('the freeze guard', () => {
  const scratch = useScratch();
  before(function () {
    if (process.platform !== 'linux') this.skip();
  });

  function launch(...argv) {
    const child = spawn(argv[0], argv.slice(1), { stdio: ['pipe', 'pipe', 'inherit'] });
    scratch.defer(() => child.kill('SIGKILL'));
    return child;
  }

  async function start(wrapper = []) {
    const child = launch(...wrapper, process.execPath, '--input-type=module', '-e', PROGRAM);
    const ended = once(child, 'close').then(([status, signal]) => signal ?? status);
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const read = async () => (await lines.next()).value;
    const run = (code) => (child.stdin.write(`${code}\n`), read());
    assert.equal(await run(''), 'done');
    const [pid] = wrapper === AS_PID_1 ? childrenOf(child.pid) : [child.pid];
    return { child, pid, ended, read, run };
  }

  for (const [where, wrapper, end] of [
    ['among other pids', [], 'SIGKILL'],
    ['as PID 1', AS_PID_1, 14],
  ]) {
    for (const [reason, freeze] of Object.entries({
      stopped: ({ pid, read }) => (process.kill(pid, 'SIGSTOP'), read()),
      spinning: ({ run }) => run('for (;;);'),
      blocked: ({ run }) => run('block()'),
    })) {
      it(`ends a process that is ${reason} ${where}, and logs why`, async () => {
        const agent = await start(wrapper);
        const { time, ...line } = JSON.parse(await freeze(agent));
        assert.deepEqual(line, {
          level: 'error',
          name: 'gpu',
          reason,
          msg: 'the agent is frozen; ending it',
        });
        assert.ok(Date.parse(time) > 0);
        assert.equal(await agent.ended, end);
      });
    }
  }

  it('spares a process that is short of CPU', async () => {
    const [, cpu] = /^Cpus_allowed_list:\s+(\d+)/m.exec(readFileSync('/proc/self/status', 'utf8'));
    const agent = await start(['taskset', '-c', cpu]);
    const hog = launch('taskset', '-c', cpu, 'sh', '-c', 'echo; while :; do :; done');
    await once(hog.stdout, 'data');
    const work = `os.setPriority(19); for (const end = Date.now() + ${LONG_MS}; Date.now() < end; );`;
    assert.equal(await agent.run(work), 'done');
  });

  it('spares a process that was paused along with it, as in a virtual machine', async () => {
    const agent = await start();
    const [guard] = childrenOf(agent.pid);
    const pause = `process.kill(${guard}, 'SIGSTOP'); block(${LONG_MS}); process.kill(${guard}, 'SIGCONT')`;
    // The guard wakes first, and finds it still blocked.
    assert.equal(await agent.run(`${pause}; block(${3 * TICK_MS})`), 'done');
  });

  it('is started again if it is killed, and goes with a process that exits', async () => {
    const agent = await start();
    const [first] = childrenOf(agent.pid);
    process.kill(first, 'SIGKILL');
    assert.equal(await agent.read(), 'it ended with SIGKILL');
    await eventually(() => assert.equal(childrenOf(agent.pid).filter((pid) => pid !== first).length, 1));
    agent.child.stdin.end();
    // The guard shares the output, which closes only when both have gone.
    assert.equal(await agent.ended, 0);
  });
});

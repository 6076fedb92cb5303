import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { useScratch } from '../scratch.ts';
import { LocalMachine } from './machine.ts';
import { Service } from './service.ts';

const SERVE = 'echo serving; while :; do sleep 0.05; done';
const NO_RUNTIME = `echo '"command failed" err="failed to run Kubelet: validate service connection: refused"'; exit 1`;

describe('a service in the lab', () => {
  const scratch = useScratch();
  let logs, machine;

  beforeEach(() => {
    logs = scratch.dir();
    machine = new LocalMachine({ logs });
  });

  async function start(script, options) {
    const argv = ['sh', '-c', `cd "$0"; ${script}`, scratch.dir()];
    const service = await new Service(machine, { name: 'agent', argv, ...options }).start();
    scratch.defer(() => service.kill().catch(() => {}));
    return service;
  }
  const serving = (service) => service.until('serve', () => assert.match(service.log(), /serving/));
  const ended = (service) => eventually(() => assert.equal(service.running, false));
  const keptLogs = () =>
    readdirSync(logs)
      .filter((name) => name.startsWith('crash-'))
      .map((name) => readFileSync(join(logs, name), 'utf8'));

  it('has not crashed when it ends as it is asked to', async () => {
    const service = await start(`trap 'exit 0' TERM; ${SERVE}`);
    await serving(service);
    assert.equal(await service.stop(), 0);
    await service.start();
    assert.equal(await service.kill(), 137);
    assert.deepEqual([machine.crashes.failures(), keptLogs()], [[], []]);
  });

  for (const [ending, status] of [
    ['exit 0', 0],
    ['exit 1', 1],
    ['kill -KILL $$', 137],
    ['kill -SEGV $$', 139],
  ]) {
    it(`has crashed after \`${ending}\`, and neither start nor stop overlooks that`, async () => {
      const service = await start(`echo last words; ${ending}`);
      await ended(service);
      const message = `agent crashed with status ${status}. Its log ends:\nlast words`;
      await assert.rejects(service.start(), { message });
      await assert.rejects(service.stop(), { message });
      assert.deepEqual([machine.crashes.failures(), keptLogs()], [[message], ['last words\n']]);
    });
  }

  it('has crashed when it fails while it stops', async () => {
    const service = await start(`trap 'exit 1' TERM; ${SERVE}`);
    await serving(service);
    await assert.rejects(service.stop(), /crashed with status 1/);
    assert.equal(machine.crashes.failures().length, 1);
  });

  it("shows the head of a Go program's crash, not the last of its stacks", async () => {
    await ended(await start('echo started; echo "panic: the cause"; seq 100; exit 2'));
    assert.match(machine.crashes.failures()[0], /Its log has:\npanic: the cause\n1\n/);
  });

  it('is started again after a known crash, whose log is kept', async () => {
    const service = await start(`[ -e ran ] || { touch ran; ${NO_RUNTIME}; }; ${SERVE}`, { name: 'kubelet' });
    await serving(service);
    assert.equal(await service.stop(), 143);
    assert.deepEqual(machine.crashes.failures(), []);
    assert.match(keptLogs().join(), /^"command failed".*\n$/);
  });

  it('is not excused by the signature that an earlier start printed', async () => {
    const service = await start(`[ -e ran ] || { touch ran; ${NO_RUNTIME}; }; exit 1`, { name: 'kubelet' });
    await ended(service);
    assert.equal(machine.crashes.failures().length, 1);
  });

  it('stays stopped when it is stopped after a known crash', async () => {
    const service = await start(NO_RUNTIME, { name: 'kubelet' });
    await eventually(() => assert.notDeepEqual(keptLogs(), []));
    await service.stop();
    assert.deepEqual([service.running, machine.crashes.failures()], [false, []]);
  });
});

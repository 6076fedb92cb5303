import assert from 'node:assert/strict';
import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Gauge } from 'prom-client';
import sinon from 'sinon';
import {
  askAgents,
  coalesce,
  parseListenAddress,
  RationError,
  runAgentProcess,
  Service,
} from '../../../shared/service/index.ts';
import { eventually } from '../../eventually.ts';
import { sampleValue } from '../../samples.ts';
import { useScratch } from '../../scratch.ts';
import { agentService, recordingLog } from '../../fakes/agent-service.ts';

describe('Service', () => {
  const scratch = useScratch();
  async function listen(stateDir = scratch.dir(), instance = 'test') {
    const service = await agentService('test', stateDir, instance);
    scratch.defer(() => service.stop());
    return service;
  }

  it('is alive at once, and ready only when launched with no problem left', async () => {
    const service = await listen();
    assert.equal((await service.get('/healthz')).status, 200);
    assert.deepEqual(await service.get('/readyz'), { status: 503, body: 'agent: starting\n' });
    await service.launch(async ({ readiness }) => readiness.set('driver', 'missing'));
    assert.deepEqual(await service.get('/readyz'), { status: 503, body: 'driver: missing\n' });
    service.readiness.set('driver', undefined);
    assert.equal((await service.get('/readyz?verbose')).status, 200);
  });

  it('shows in a metric whether it is ready', async () => {
    const service = await listen();
    const ready = async () =>
      sampleValue((await service.get('/metrics')).body, 'ration_agent_ready', { agent: 'test' });
    assert.equal(await ready(), 0);
    await service.launch(async () => {});
    assert.equal(await ready(), 1);
    service.readiness.set('driver', 'missing');
    assert.equal(await ready(), 0);
  });

  it('serves metrics, and outlives a collector that throws', async () => {
    const service = await listen();
    let fail = true;
    new Gauge({
      name: 'answer',
      help: 'h',
      registers: [service.registry],
      collect: () => assert.ok(!fail, 'broken'),
    }).set(42);
    assert.deepEqual(await service.get('/metrics'), { status: 500, body: 'broken\n' });
    fail = false;
    assert.match((await service.get('/metrics')).body, /^answer 42$/m);
    assert.equal((await service.get('/nothing')).status, 404);
  });

  it('names a port that is taken', async () => {
    const { port } = await listen();
    const options = {
      agent: 'test',
      stateDir: scratch.dir(),
      listen: { host: '127.0.0.1', port },
      log: recordingLog(),
    };
    await assert.rejects(
      Service.listen(options),
      new RegExp(`cannot listen on 127.0.0.1:${port}.*EADDRINUSE`),
    );
  });

  it('undoes a failed start in reverse order, past a clean-up that throws', async () => {
    const service = await listen();
    const order = [];
    const start = async () => {
      service.onStop(() => order.push(`first, aborted: ${service.signal.aborted}`));
      service.onStop(() => assert.fail('stuck'));
      service.onStop(() => order.push('last'));
      throw new Error('no driver');
    };
    await assert.rejects(service.launch(start), /no driver/);
    assert.deepEqual(order, ['last', 'first, aborted: true']);
  });

  it("gathers each agent's status, names one that fails, and leaves no socket behind", async () => {
    const dir = scratch.dir();
    const [good, bad] = [await listen(dir, 'good'), await listen(dir, 'bad')];
    await good.launch(() => good.serveStatus(() => ({ pods: 3 })));
    await bad.serveStatus(() => assert.fail('no luck'));

    assert.deepEqual(await askAgents(dir), {
      agents: [{ agent: 'test', instance: 'good', ready: true, problems: [], status: { pods: 3 } }],
      unreachable: [{ instance: 'bad', problem: 'no luck' }],
    });
    await Promise.all([good.stop(), bad.stop()]);
    assert.deepEqual(readdirSync(dir), []);
  });

  it('makes its status socket again once that is deleted, and is not ready while it cannot', async () => {
    const clock = sinon.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
    scratch.defer(() => clock.restore());
    const dir = join(scratch.dir(), 'state');
    const service = await listen(dir);
    await service.launch(() => service.serveStatus(() => 'fine'));
    rmSync(dir, { recursive: true });
    writeFileSync(dir, '');
    clock.tick(10_000);
    await eventually(async () =>
      assert.match((await service.get('/readyz')).body, /^status socket: .*EEXIST/),
    );
    rmSync(dir);
    clock.tick(10_000);
    await eventually(async () => {
      const { ready, status } = await service.report();
      assert.deepEqual([ready, status], [true, 'fine']);
    });
  });

  it('refuses a state folder whose socket path would be cut short', async () => {
    const service = await listen(join(scratch.dir(), 'x'.repeat(100)));
    await assert.rejects(
      service.serveStatus(() => ({})),
      /shorter --state-dir/,
    );
  });
});

describe('runAgentProcess', () => {
  afterEach(() => sinon.restore());

  it('stops an agent that fails after its start, and rejects with the reason', async () => {
    // The deadline for the stop would end this process.
    sinon.useFakeTimers({ toFake: ['setTimeout'] });
    const [error, cleanup] = [new RationError('locked', 'another agent'), sinon.spy()];
    const options = {
      agent: 'test',
      stateDir: '',
      listen: { host: '127.0.0.1', port: 0 },
      log: recordingLog(),
    };
    const running = runAgentProcess(options, async (service) => {
      service.onStop(cleanup);
      setImmediate(() => service.fail(error));
    });
    await assert.rejects(running, error);
    assert.ok(cleanup.calledOnce);
  });
});

describe('parseListenAddress', () => {
  it('reads the usual forms and refuses the rest', () => {
    assert.deepEqual([':9461', '9461', 'localhost:0', '[::1]:80'].map(parseListenAddress), [
      { port: 9461 },
      { port: 9461 },
      { host: 'localhost', port: 0 },
      { host: '::1', port: 80 },
    ]);
    for (const text of ['', ':', 'localhost', ':65536', 'http://a:1', '::1:80']) {
      assert.throws(() => parseListenAddress(text), /not an address/);
    }
  });
});

describe('coalesce', () => {
  it('shares a run among a burst, and gives a caller during a run the next one', async () => {
    let runs = 0;
    let late;
    const read = coalesce(async () => {
      const run = ++runs;
      if (run === 1) late = [read(), read()];
      return run;
    });
    assert.deepEqual(await Promise.all([read(), read()]), [1, 1]);
    assert.deepEqual(await Promise.all(late), [2, 2]);
  });
});

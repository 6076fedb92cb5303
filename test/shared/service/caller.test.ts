import assert from 'node:assert/strict';
import sinon from 'sinon';
import { callerOf } from '../../../shared/service/caller.ts';
import { Service } from '../../../shared/service/index.ts';
import { useScratch } from '../../scratch.ts';
import { recordingLog } from '../../fakes/agent-service.ts';

describe("a service's callers", () => {
  const scratch = useScratch();

  it('are local if they come from loopback, or from the address that they called', () => {
    for (const [remoteAddress, localAddress, isLocal] of [
      ['127.0.0.1', '127.0.1.1', true],
      ['::ffff:127.0.0.1', '::ffff:127.0.1.1', true],
      ['::1', '2001:db8::1', true],
      ['::ffff:192.0.2.1', '::ffff:192.0.2.1', true],
      ['::ffff:10.88.0.7', '::ffff:192.0.2.1', false],
      ['2001:db8::7', '2001:db8::1', false],
      // A socket that has closed has neither.
      [undefined, undefined, false],
    ])
      assert.deepEqual(callerOf({ remoteAddress, localAddress }), { isLocal }, remoteAddress);
  });

  it('get the probes, but neither metrics nor problems, if they are remote and access is local', async () => {
    const route = sinon.spy(Service.prototype, 'route');
    scratch.defer(() => route.restore());
    async function answers(metricsAccess, isLocal) {
      const listen = { host: '127.0.0.1', port: 0 };
      const service = await Service.listen({
        agent: 'test',
        stateDir: scratch.dir(),
        listen,
        metricsAccess,
        log: recordingLog(),
      });
      scratch.defer(() => service.stop());
      await service.launch(async ({ readiness }) => readiness.set('claims', 'cannot read bank/ledger'));
      const get = async (path) => ({ status: 200, ...(await new Map(route.args).get(path)({ isLocal })) });
      const [health, ready, metrics] = await Promise.all(['/healthz', '/readyz', '/metrics'].map(get));
      return [health.status, ready.status, ready.body, metrics.status];
    }
    const all = [200, 503, 'claims: cannot read bank/ledger\n', 200];
    assert.deepEqual(await answers('local', false), [200, 503, 'not ready\n', 403]);
    assert.deepEqual([await answers('local', true), await answers('any', false)], [all, all]);
  });
});

import assert from 'node:assert/strict';
import { replyError } from '../../../shared/kube/api-error.ts';
import { EventRecorder, KubeClient } from '../../../shared/kube/index.ts';
import { eventually } from '../../eventually.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { ApiServer } from '../../fakes/api-server.ts';
import { runningClock } from '../../fakes/running-clock.ts';
import { useScratch } from '../../scratch.ts';

describe('Retry-After', () => {
  const scratch = useScratch();
  const EVENTS = '/api/v1/namespaces/a/events';
  const body = { kind: 'Event', metadata: { name: 'e' } };
  let api, client, clock;
  beforeEach(async () => {
    clock = runningClock(scratch);
    api = await ApiServer.listen(scratch.dir());
    client = new KubeClient({ kubeconfig: api.kubeconfig });
    scratch.defer(() => (client.close(), api.close()));
  });
  const list = () => client.list('/api/v1/pods', {}, () => undefined);
  const write = () => client.request('POST', EVENTS, { body });

  it('is read as seconds, a date or a Status, only on 429 and 5xx, and up to an hour', () => {
    const waitMs = (status, header, text = '') => replyError('GET /', status, text, header).retryAfterMs;
    const status = JSON.stringify({ code: 429, details: { retryAfterSeconds: 7 } });
    assert.deepEqual(
      [waitMs(429, '120'), waitMs(503, '86400'), waitMs(429, undefined, status), waitMs(403, '30')],
      [120_000, 3_600_000, 7000, 0],
    );
    assert.equal(waitMs(503, 'Fri, 01 Jan 2999 00:00:00 GMT'), 3_600_000);
    for (const header of [undefined, '0', '-5', 'soon', 'Mon, 01 Jan 2001 00:00:00 GMT'])
      assert.equal(waitMs(429, header), 0, header);
  });

  it('keeps every request from that path while it runs, and from no other', async () => {
    Object.assign(api, { failWith: 429, retryAfter: 30 });
    for (const send of [list, write]) await assert.rejects(send(), { status: 429 });
    api.failWith = undefined;
    await clock.tickAsync(10_000);
    for (const send of [list, write])
      await assert.rejects(send(), ({ status, retryAfterMs }) => status === 429 && retryAfterMs <= 20_000);
    assert.equal(api.requests.length, 2);
    await client.request('GET', '/api/v1/nodes');
    await clock.tickAsync(20_000);
    await Promise.all([list(), write()]);
  });

  it('is waited out within the request if it is short', async () => {
    const times = [];
    Object.assign(api, { failWith: () => times.push(performance.now()) === 1 && 429, retryAfter: 1 });
    await write();
    assert.ok(times[1] - times[0] >= 1000, String(times));
  });

  it('repeats no write after a 5xx, which may have been made', async () => {
    Object.assign(api, { failWith: 504, retryAfter: 1 });
    await assert.rejects(write(), { status: 504, retryAfterMs: 1000 });
    assert.equal(api.requests.length, 1);
  });

  it('ends its wait when the request is aborted', async () => {
    Object.assign(api, { failWith: 504, retryAfter: 4 });
    await assert.rejects(write());
    await assert.rejects(client.request('GET', EVENTS, { signal: AbortSignal.timeout(1) }), /aborted/);
    assert.equal(api.requests.length, 1);
  });

  it("holds back all namespaces' Events, and loses none", async () => {
    const log = recordingLog();
    const events = new EventRecorder({ client, log, component: 'test', nodeName: 'here' });
    scratch.defer(() => events.stop());
    Object.assign(api, { failWith: 429, retryAfter: 30 });
    for (const namespace of ['a', 'b'])
      events.record(
        { kind: 'Pod', namespace, name: 'p', uid: 'u' },
        { type: 'Normal', reason: 'R', message: '' },
      );
    await eventually(() => assert.equal(api.requests.length, 1));
    api.failWith = undefined;
    for (let i = 0; i < 20; i++) await clock.tickAsync(1000);
    assert.equal(api.requests.length, 1);
    await eventually(async () => (await clock.tickAsync(1000), assert.equal(api.events().length, 2)));
  });
});

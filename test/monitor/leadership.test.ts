import assert from 'node:assert/strict';
import sinon from 'sinon';
import { Leadership } from '../../monitor/leadership.ts';
import { KubeApiError } from '../../shared/kube/index.ts';
import { RationError } from '../../shared/service/index.ts';
import { eventually } from '../eventually.ts';
import { recordingLog } from '../fakes/agent-service.ts';

describe('leader election', () => {
  afterEach(() => sinon.restore());

  it('asks for the Lease again only after a Retry-After', async () => {
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    const [times, abort] = [[], new AbortController()];
    const request = () => (times.push(clock.now), Promise.reject(new KubeApiError(429, 'busy', 30_000)));
    const election = { client: { request }, namespace: 'a', identity: 'one', leaseSeconds: 15 };
    const running = new Leadership(recordingLog(), assert.fail).runElection(election, abort.signal);
    await clock.tickAsync(70_000);
    abort.abort();
    await running;
    assert.deepEqual(times, [0, 30_000, 60_000]);
  });

  it("starts one term at a time, shows a standby the leader's URL, and hands over when the leader stops", async () => {
    // No Lease expires, however slow the machine.
    sinon.useFakeTimers({ toFake: ['performance'] });
    let lease;
    const client = {
      async request(method, _, { body }) {
        if (method !== 'GET') lease = { ...body, metadata: { ...body.metadata, resourceVersion: '1' } };
        if (!lease) throw new RationError('not-found', 'no Lease');
        return lease;
      },
    };
    function replica(identity, leaseSeconds) {
      const [terms, abort] = [[], new AbortController()];
      const leadership = new Leadership(recordingLog(), (term) => terms.push(term));
      const election = { client, namespace: 'a', identity, leaseSeconds, url: `http://${identity}` };
      const running = leadership.runElection(election, abort.signal);
      return { leadership, terms, stop: () => (abort.abort(), running) };
    }

    const first = replica('first', 600);
    let second;
    try {
      await eventually(() => assert.ok(first.leadership.leading));
      second = replica('second', 1);
      await eventually(() => assert.equal(second.leadership.leaderUrl, 'http://first'));
      assert.deepEqual([first.terms.length, second.terms.length], [1, 0]);
      await first.stop();
      assert.ok(first.terms[0].aborted);
      await eventually(() => assert.ok(second.leadership.leading));
      assert.equal(lease.metadata.annotations['kube-ration.io/extender-url'], 'http://second');
    } finally {
      await Promise.all([first.stop(), second?.stop()]);
    }
  });
});

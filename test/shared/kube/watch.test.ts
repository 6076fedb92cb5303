import assert from 'node:assert/strict';
import sinon from 'sinon';
import {
  KubeApiError,
  KubeClient,
  kubeletUid,
  podSchema,
  watchNodePods,
} from '../../../shared/kube/index.ts';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { ApiServer } from '../../fakes/api-server.ts';
import { runningClock } from '../../fakes/running-clock.ts';

const pod = (name, nodeName = 'here') => ({
  kind: 'Pod',
  metadata: { name, namespace: 'shop' },
  spec: { nodeName, containers: [{ name: 'main', env: [{ name: 'PASSWORD', value: 'hunter2' }] }] },
});

describe('the watch on pods', () => {
  const scratch = useScratch();
  let api, watch, changes, log;

  async function begin(options = {}) {
    api = await ApiServer.listen(scratch.dir());
    const client = new KubeClient({ kubeconfig: api.kubeconfig });
    const abort = new AbortController();
    api.put(pod('a'));
    changes = [];
    log = recordingLog();
    const onChange = (_, current, previous) =>
      changes.push(`${current ? '+' : '-'}${(current ?? previous).metadata.name}`);
    watch = watchNodePods('here', {
      client,
      log,
      onChange,
      backoff: { initialMs: 10, maxMs: 50 },
      ...options,
    });
    const running = watch.run(abort.signal);
    scratch.defer(async () => (abort.abort(), await running, client.close(), api.close()));
    await eventually(() => assert.equal(api.openWatches, 1));
  }
  const holds = (...names) =>
    eventually(() =>
      assert.deepEqual(
        watch.values().map(({ metadata }) => metadata.name),
        names,
      ),
    );
  const lists = () => api.requests.filter(({ query }) => !query.watch).length;

  it("follows this node's pods only, and keeps none of their environment", async () => {
    await begin();
    api.put(pod('elsewhere', 'there'));
    api.put(pod('b'));
    api.remove(pod('a'));
    await holds('b');
    assert.deepEqual(changes, ['+a', '+b', '-a']);
    assert.ok(api.requests.every(({ query }) => query.fieldSelector === 'spec.nodeName=here'));
    assert.doesNotMatch(JSON.stringify(watch.values()), /hunter2/);
  });

  it('resumes a watch that ended cleanly without listing again', async () => {
    await begin();
    api.endWatches();
    api.put(pod('b'));
    await holds('a', 'b');
    assert.equal(lists(), 1);
  });

  it('keeps its cache through 5xx, says why it is stale, and catches up', async () => {
    await begin();
    api.failWith = 503;
    api.endWatches();
    await eventually(() => assert.ok(api.requests.length > 8));
    assert.match(watch.problem, /HTTP 503/);
    api.put(pod('b'));
    await holds('a');
    api.failWith = undefined;
    await holds('a', 'b');
    assert.deepEqual([watch.problem, watch.current, lists()], [undefined, true, 1]);
  });

  it('resumes after a broken connection, and is current again although nothing happens', async () => {
    const clock = runningClock(scratch);
    let syncs = 0;
    await begin({ onSync: () => syncs++ });
    api.breakConnections();
    await eventually(() => assert.deepEqual([api.openWatches, watch.current], [1, false]));
    await eventually(async () => (await clock.tickAsync(1000), assert.equal(watch.problem, undefined)));
    assert.deepEqual([watch.current, syncs, lists()], [true, 2, 1]);
    assert.equal(api.requests.at(-1).query.resourceVersion, '1');
  });

  const tooMany = { kind: 'Status', code: 429, message: 'wait', details: { retryAfterSeconds: 30 } };
  for (const [where, refuse] of Object.entries({
    'a header': () => (Object.assign(api, { failWith: 429, retryAfter: 30 }), api.endWatches()),
    'an ERROR event': () => api.endWatches(`${JSON.stringify({ type: 'ERROR', object: tooMany })}\n`),
  }))
    it(`waits for the Retry-After of ${where} even if it is refreshed, shows that it is stale, and resumes`, async () => {
      const clock = runningClock(scratch);
      await begin();
      refuse();
      await eventually(() => assert.match(watch.problem, /HTTP 429/));
      api.failWith = undefined;
      api.put(pod('b'));
      const sent = api.requests.length;
      for (let i = 0; i < 20; i++) await (watch.refresh(), clock.tickAsync(1000));
      assert.match(watch.stale, /HTTP 429/);
      assert.equal(api.requests.length, sent);
      await clock.tickAsync(10_000);
      await holds('a', 'b');
      assert.deepEqual([watch.stale, lists()], [undefined, 1]);
    });

  it('shows a lost right to watch, although it may still list', async () => {
    const clock = runningClock(scratch);
    await begin();
    api.failWith = ({ query }) => query.watch && 403;
    api.endWatches();
    await eventually(() => assert.match(watch.problem, /HTTP 403/));
    await clock.tickAsync(15_000);
    assert.match(watch.stale, /HTTP 403/);
  });

  it('lists again when the server has been restored to before its version', async () => {
    const clock = runningClock(scratch);
    await begin({ stallMs: 400_000 });
    const backup = api.backup();
    for (const name of ['b', 'c']) api.put(pod(name));
    await holds('a', 'b', 'c');
    api.restore(backup);
    api.put(pod('d'));
    await eventually(() => assert.equal(api.openWatches, 1));
    await clock.tickAsync(15_000);
    await holds('a', 'd');
  });

  it('checks the version of a quiet resumed watch once, and keeps it', async () => {
    const clock = runningClock(scratch);
    await begin();
    api.breakConnections();
    const watching = (sent) =>
      eventually(() => assert.deepEqual([api.requests.length, api.openWatches], [sent, 1]));
    for (const sent of [3, 5]) {
      await watching(sent);
      for (let i = 0; i < 3; i++) await clock.tickAsync(1000);
      assert.ok(watch.current);
      api.endWatches();
    }
    await watching(6);
    assert.deepEqual(
      api.requests.slice(1).map(({ query }) => [query.resourceVersion, query.limit]),
      [undefined, undefined, '1', undefined, undefined].map((limit) => [limit ? undefined : '1', limit]),
    );
  });

  it('keeps its version however long its watches are unreadable', async () => {
    const clock = runningClock(scratch);
    await begin();
    const spoil = async (times) => {
      for (let i = 0; i < times; i++) {
        await eventually(() => assert.equal(api.openWatches, 1));
        api.endWatches('broken\n');
      }
    };
    await spoil(6);
    await clock.tickAsync(15_000);
    await spoil(2);
    api.put(pod('b'));
    await holds('a', 'b');
    assert.equal(api.requests.filter(({ query }) => !query.watch && !query.limit).length, 1);
  });

  it('reports no rewrite that leaves the fields of its schema as they were', async () => {
    await begin();
    const [before] = watch.values();
    api.update(pod('a'), ({ spec }) => (spec.containers[0].env = []));
    api.put(pod('b'));
    await holds('a', 'b');
    assert.deepEqual(changes, ['+a', '+b']);
    assert.equal(watch.values()[0], before);
  });

  it('is stale once it has failed for 15 s, and no longer when it has caught up', async () => {
    const clock = runningClock(scratch);
    const seen = [];
    await begin({ onStale: () => seen.push(watch.stale), backoff: { initialMs: 5000, maxMs: 5000 } });
    api.failWith = 403;
    watch.refresh();
    await eventually(() => assert.match(watch.problem, /HTTP 403/));
    assert.equal(watch.stale, undefined);
    await clock.tickAsync(15_000);
    assert.match(watch.stale, /HTTP 403/);
    await holds('a');
    api.failWith = undefined;
    await eventually(() => (watch.refresh(), assert.equal(seen.length, 2)));
    assert.deepEqual([/HTTP 403/.test(seen[0]), seen[1], watch.stale], [true, undefined, undefined]);
  });

  it('catches up at once when it is refreshed, from a dead connection or from its back-off', async () => {
    await begin({ backoff: { initialMs: 3_600_000, maxMs: 3_600_000 } });
    api.stall();
    api.put(pod('b'));
    watch.refresh();
    await holds('a', 'b');
    await eventually(() => assert.equal(api.openWatches, 1));
    api.endWatches('broken\n');
    await eventually(() => assert.match(watch.problem, /not JSON/));
    api.put(pod('c'));
    watch.refresh();
    await holds('a', 'b', 'c');
    assert.equal(lists(), 1);
  });

  it('keeps its version while every watch ends at once and empty, and says so', async () => {
    await begin();
    api.emptyWatches = true;
    api.endWatches();
    api.put(pod('b'));
    await eventually(() => assert.ok(api.requests.length > 12));
    assert.match(watch.problem, /ends at once, with no event/);
    api.emptyWatches = false;
    await holds('a', 'b');
    assert.deepEqual([watch.problem, lists()], [undefined, 1]);
  });

  it('lists again after 410, and reports only what changed meanwhile', async () => {
    await begin();
    api.put(pod('b'));
    await holds('a', 'b');
    api.endWatches();
    api.remove(pod('a'));
    api.put(pod('c'));
    api.expire();
    await holds('b', 'c');
    assert.deepEqual([changes, lists()], [['+a', '+b', '-a', '+c'], 2]);
  });

  it('notices a connection that has gone silent', async () => {
    await begin({ stallMs: 1500 });
    api.stall();
    api.put(pod('b'));
    await holds('a', 'b');
    assert.match(JSON.stringify(log.lines), /silent for 1500 ms/);
  });

  it('picks up a rotated token', async () => {
    await begin();
    api.rotateToken();
    api.endWatches();
    api.put(pod('b'));
    await holds('a', 'b');
  });

  it('recovers from a broken line without logging it', async () => {
    await begin();
    api.endWatches('{"PASSWORD": hunter2\n');
    api.put(pod('b'));
    await holds('a', 'b');
    assert.match(JSON.stringify(log.lines), /not JSON/);
    assert.doesNotMatch(JSON.stringify(log.lines), /hunter2/);
  });

  it('goes on past an object of unknown shape and a handler that throws', async () => {
    await begin({ onChange: () => assert.fail('a bug in a handler') });
    api.update(pod('a'), ({ spec }) => (spec.containers = 'none'));
    api.put(pod('b'));
    await holds('a', 'b');
    assert.equal(watch.values()[0].spec.containers.length, 1);
    assert.match(JSON.stringify(log.lines), /a bug in a handler.*unknown shape/);
  });
});

describe("a watch's back-off", () => {
  afterEach(() => sinon.restore());

  /** The waits before each new watch, where the watches break with `error` after these times. */
  async function waitsAfter(error, lifetimesMs) {
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    sinon.stub(Math, 'random').returns(0);
    const abort = new AbortController();
    const waits = [];
    let brokeAt;
    const client = {
      list: async () => ({ resourceVersion: '1' }),
      async *stream() {
        if (brokeAt !== undefined) waits.push(clock.now - brokeAt);
        if (waits.length === lifetimesMs.length) return abort.abort();
        yield { type: 'BOOKMARK', object: { metadata: { resourceVersion: '2' } } };
        await new Promise((resolve) => setTimeout(resolve, lifetimesMs[waits.length]));
        brokeAt = clock.now;
        throw error;
      },
    };
    const running = watchNodePods('here', { client, log: recordingLog() }).run(abort.signal);
    await clock.runAllAsync();
    await running;
    return waits;
  }

  for (const error of [new Error('a reset connection'), new KubeApiError(410, 'HTTP 410')]) {
    it(`grows while each watch ends in ${error.message} after a few seconds`, async () => {
      assert.deepEqual(await waitsAfter(error, [1500, 1500, 5000, 1500]), [200, 400, 800, 1600]);
    });
  }

  it('starts again from the shortest wait after a watch that lasted', async () => {
    assert.deepEqual(await waitsAfter(new Error('reset'), [1500, 1500, 60_000]), [200, 400, 200]);
  });
});

describe('kubeletUid', () => {
  const mirror = (hash, ownerReferences) =>
    podSchema.parse({
      metadata: {
        uid: 'own',
        name: 'etcd',
        annotations: { 'kubernetes.io/config.mirror': hash },
        ownerReferences,
      },
      spec: {},
    });
  const byNode = [{ kind: 'Node', uid: 'n' }];

  it("is a static pod's hash or own UID, but never another pod's UID or a path", () => {
    assert.equal(kubeletUid(mirror('ab'.repeat(16), byNode)), 'ab'.repeat(16));
    assert.equal(kubeletUid(mirror('ab'.repeat(16), [])), 'own');
    assert.equal(kubeletUid(mirror('7c0e9d52-3b1a-4f68-9a47-d2e5b8c1f063', byNode)), 'own');
    assert.equal(kubeletUid(mirror('etcd-1.a_b', byNode)), 'etcd-1.a_b');
    assert.equal(kubeletUid(mirror('7c0e9d52_3b1a_4f68_9a47_d2e5b8c1f063', byNode)), 'own');
    assert.equal(kubeletUid(mirror('../../x', byNode)), 'own');
  });

  it("is a static pod's own UID in the API server's shape, once kubelet has written its mirror's status", () => {
    const started = (uid) => ({ ...mirror(uid, byNode), status: { startTime: '2026-01-01T00:00:00Z' } });
    const uid = '7c0e9d52-3b1a-4f68-9a47-d2e5b8c1f063';
    assert.deepEqual([uid, '../../x'].map(started).map(kubeletUid), [uid, 'own']);
  });
});

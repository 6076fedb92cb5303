import assert from 'node:assert/strict';
import sinon from 'sinon';
import { EventRecorder, KubeApiError, KubeClient } from '../../../shared/kube/index.ts';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { ApiServer } from '../../fakes/api-server.ts';

function recorderOf(client) {
  const log = recordingLog();
  const recorder = new EventRecorder({ client, component: 'test', nodeName: 'here', log });
  const record = (message, name = 'db-0', namespace = 'shop') =>
    recorder.record({ kind: 'Pod', namespace, name, uid: 'u' }, { type: 'Normal', reason: 'Test', message });
  return { recorder, record, log };
}

describe('EventRecorder', () => {
  const scratch = useScratch();
  async function connect() {
    const api = await ApiServer.listen(scratch.dir());
    const client = new KubeClient({ kubeconfig: api.kubeconfig });
    const { recorder, record } = recorderOf(client);
    scratch.defer(async () => (await recorder.stop(), client.close(), api.close()));
    return { api, record };
  }

  it('holds Events while the API server is away, and sends each once, in order', async () => {
    const { api, record } = await connect();
    api.failWith = 500;
    for (const message of ['one', 'two', 'three']) record(message);
    await eventually(() => assert.ok(api.requests.length >= 2));
    api.failWith = undefined;
    await eventually(() =>
      assert.deepEqual(
        api.events().map(({ message }) => message),
        ['one', 'two', 'three'],
      ),
    );
  });

  it('drops an Event that is refused for good, and keeps names and messages within bounds', async () => {
    const { api, record } = await connect();
    api.failWith = () => api.requests.length === 1 && 403;
    record('refused');
    record('x'.repeat(5000), 'n'.repeat(253));
    await eventually(() => assert.equal(api.events().length, 1));
    const [{ message, metadata }] = api.events();
    assert.equal(message.length, 1024);
    assert.ok(metadata.name.length <= 253);
  });

  describe('on a fake clock', () => {
    let clock;
    beforeEach(() => {
      clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
      sinon.stub(Math, 'random').returns(0);
    });
    afterEach(() => sinon.restore());

    /** A recorder whose API server answers 500 to each message for which `fails` is true. */
    function failing(fails) {
      const [attempts, accepted] = [[], []];
      const request = async (_method, _path, { body: { message } }) => {
        attempts.push(clock.now);
        if (fails(message)) throw new KubeApiError(500, 'HTTP 500');
        accepted.push(message);
      };
      return { ...recorderOf({ request }), attempts, accepted };
    }

    it('sends later Events past one that gets 5xx, and that one when it can', async () => {
      let broken = true;
      const { record, accepted } = failing((message) => broken && message === 'bad');
      for (const message of ['bad', 'two', 'three']) record(message);
      await clock.tickAsync(1000);
      assert.deepEqual(accepted, ['two', 'three']);
      broken = false;
      await clock.tickAsync(10_000);
      assert.deepEqual(accepted, ['two', 'three', 'bad']);
    });

    it("does not let a namespace's failing Events hold up another's, even if they fill the backlog", async () => {
      const { record, accepted } = failing((message) => message === 'bad');
      for (let n = 0; n < 1000; n++) record('bad', 'db-0', 'broken');
      await clock.tickAsync(1000);
      record('good');
      await clock.tickAsync(10_000);
      assert.deepEqual(accepted, ['good']);
    });

    it("sends an Event past failing ones in its own namespace and in another's", async () => {
      const { record, accepted } = failing((message) => message === 'bad');
      record('bad');
      record('bad', 'db-0', 'other');
      record('good');
      await clock.tickAsync(60_000);
      assert.deepEqual(accepted, ['good']);
    });

    it('drops an Event that keeps failing while others are accepted, and logs that', async () => {
      const { record, log } = failing((message) => message === 'bad');
      record('bad');
      await clock.tickAsync(1000);
      for (let n = 0; n < 5; n++) {
        record('good');
        await clock.tickAsync(10_000);
      }
      assert.equal(log.lines.filter(({ msg }) => msg.startsWith('dropped an Event')).length, 1);
      assert.equal(clock.countTimers(), 0);
    });

    for (const count of [1000, 10_000]) {
      it(`loses none of a pod's Events to ${count} about another, and sends them first`, async () => {
        const { record, accepted } = failing(() => clock.now < 5000);
        record('before', 'quiet');
        await clock.tickAsync(4000);
        for (let n = 1; n <= count; n++) record(`flood ${n}`, 'noisy');
        record('after', 'quiet');
        await clock.tickAsync(10_000);
        assert.deepEqual(accepted.slice(0, 2), ['before', 'after']);
        assert.deepEqual([accepted.length, accepted.at(-1)], [1000, `flood ${count}`]);
      });
    }

    it('keeps its back-off when new Events come', async () => {
      const { record, attempts } = failing(() => true);
      for (let n = 0; n < 40; n++) {
        record(`${n}`);
        await clock.tickAsync(100);
      }
      assert.deepEqual(attempts, [0, 250, 750, 750, 1750, 1750, 3750, 3750]);
    });

    it('loses no Event and keeps their order through an outage of an hour', async () => {
      const { record, accepted } = failing(() => clock.now < 3_600_000);
      const messages = ['one', 'two', 'three', 'four'];
      for (const message of messages) record(message);
      await clock.tickAsync(3_610_000);
      assert.deepEqual(accepted, messages);
    });

    it('makes a last attempt when it is stopped during a back-off', async () => {
      const { recorder, record, accepted } = failing(() => clock.now < 100);
      record('one');
      await clock.tickAsync(100);
      await recorder.stop();
      assert.deepEqual(accepted, ['one']);
    });
  });
});

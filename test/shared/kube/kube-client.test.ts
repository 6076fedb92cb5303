import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { EventRecorder, KubeClient } from '../../../shared/kube/index.ts';
import { eventually } from '../../eventually.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { ApiServer } from '../../fakes/api-server.ts';

describe('KubeClient and EventRecorder', () => {
  const scratch = useScratch();
  async function connect(kubeconfigOf = (api) => api.kubeconfig) {
    const dir = scratch.dir();
    const api = await ApiServer.listen(dir);
    scratch.defer(() => api.close());
    const client = new KubeClient({ kubeconfig: kubeconfigOf(api, dir) });
    const recorder = new EventRecorder({ client, component: 'test', nodeName: 'here', log: recordingLog() });
    scratch.defer(async () => (await recorder.stop(), client.close()));
    const record = (message, name = 'db-0') =>
      recorder.record(
        { kind: 'Pod', namespace: 'shop', name, uid: 'u' },
        { type: 'Normal', reason: 'Test', message },
      );
    return { api, client, record };
  }

  it("passes on the API server's reason", async () => {
    const { client } = await connect();
    await assert.rejects(client.request('GET', '/api/v1/persistentvolumes/x'), {
      status: 404,
      code: 'not-found',
      message: 'GET /api/v1/persistentvolumes/x: HTTP 404: persistentvolumes "x" not found',
    });
  });

  it('merges a list of kubeconfigs, the first to name something winning', async () => {
    const { client } = await connect((api, dir) => {
      const { users, ...rest } = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
      const wrong = { users: [{ name: 'agent', user: { token: 'wrong' } }] };
      writeTree(dir, { a: JSON.stringify({ users }), b: JSON.stringify({ ...rest, ...wrong }) });
      return [join(dir, 'a'), join(dir, 'b')].join(delimiter);
    });
    assert.deepEqual((await client.request('GET', '/api/v1/pods')).items, []);
  });

  it('passes over a file of a list that does not exist, as kubectl does', async () => {
    const { client } = await connect((api, dir) => [join(dir, 'absent'), api.kubeconfig].join(delimiter));
    assert.deepEqual((await client.request('GET', '/api/v1/pods')).items, []);
  });

  /** A kubeconfig like the stand-in's own, whose cluster and user `edit` may change. */
  const edited = (edit) => (api, dir) => {
    const config = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
    edit({ cluster: config.clusters[0].cluster, entry: config.users[0], api });
    writeTree(dir, { edited: JSON.stringify(config) });
    return join(dir, 'edited');
  };

  it('takes its token from a credential plugin', async () => {
    const { client } = await connect(
      edited(({ entry, api }) => {
        const reply = JSON.stringify({ status: { token: readFileSync(api.tokenFile, 'utf8').trim() } });
        entry.user = { exec: { command: 'echo', args: [reply] } };
      }),
    );
    assert.deepEqual((await client.request('GET', '/api/v1/pods')).items, []);
  });

  it('sends no token over plain HTTP unless the kubeconfig says so', async () => {
    const dir = scratch.dir();
    const api = await ApiServer.listen(dir);
    scratch.defer(() => api.close());
    const kubeconfig = edited(({ cluster }) => delete cluster['insecure-skip-tls-verify'])(api, dir);
    assert.throws(() => new KubeClient({ kubeconfig }), /will not send credentials to http:/);
  });

  it('names a missing, empty or broken kubeconfig without quoting its tokens', () => {
    const dir = scratch.dir();
    writeTree(dir, {
      empty: '',
      bare: 'kind: Config\n',
      broken: 'users:\n- user:\n    token: hunter2\n   name: [x\n',
    });
    for (const name of ['missing', 'empty', 'bare', 'broken']) {
      assert.throws(
        () => new KubeClient({ kubeconfig: join(dir, name) }),
        ({ code, message }) => code === 'invalid' && message.includes(name) && !message.includes('hunter2'),
      );
    }
  });

  it('says which name in a kubeconfig leads nowhere', () => {
    const dir = scratch.dir();
    const config = (current, cluster, user) =>
      JSON.stringify({
        'current-context': current,
        contexts: [{ name: 'prod', context: { cluster, user } }],
        clusters: [{ name: 'west', cluster: { server: 'https://127.0.0.1:1' } }],
        users: [{ name: 'agent', user: { token: 'x' } }],
      });
    for (const [text, message] of [
      ['\n', /it is empty/],
      [config('', 'west', 'agent'), /it sets no current-context/],
      [config('prd', 'west', 'agent'), /no context "prd"; its contexts are: prod/],
      [config('prod', 'east', 'agent'), /no cluster "east"; its clusters are: west/],
      [config('prod', 'west', 'agnet'), /no user "agnet"; its users are: agent/],
    ]) {
      writeTree(dir, { config: text });
      assert.throws(() => new KubeClient({ kubeconfig: join(dir, 'config') }), { code: 'invalid', message });
    }
  });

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
});

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { KubeClient } from '../../../shared/kube/index.ts';
import { eventually } from '../../eventually.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { ApiServer } from '../../fakes/api-server.ts';
import { runningClock } from '../../fakes/running-clock.ts';

const V1BETA1 = 'client.authentication.k8s.io/v1beta1';

describe('KubeClient', () => {
  const scratch = useScratch();
  async function connect(kubeconfigOf = (api) => api.kubeconfig) {
    const dir = scratch.dir();
    const api = await ApiServer.listen(dir);
    scratch.defer(() => api.close());
    const client = new KubeClient({ kubeconfig: kubeconfigOf(api, dir) });
    scratch.defer(() => client.close());
    return { api, client, dir };
  }

  it("passes on the API server's reason", async () => {
    const { client } = await connect();
    await assert.rejects(client.request('GET', '/api/v1/persistentvolumes/x'), {
      status: 404,
      code: 'not-found',
      message: 'GET /api/v1/persistentvolumes/x: HTTP 404: persistentvolumes "x" not found',
    });
  });

  it('reads again if the server has closed the idle connection that it used, and repeats no write', async () => {
    const { api, client } = await connect();
    const read = () => client.list('/api/v1/pods', {}, () => undefined);
    await read();
    api.closeIdleConnections();
    await read();
    api.closeIdleConnections();
    await assert.rejects(client.request('POST', '/api/v1/namespaces/a/events', { body: {} }), /failed/);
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

  /** A kubeconfig like the fake API server's own, which `edit` may change. */
  const edited = (edit) => (api, dir) => {
    const config = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
    edit({ cluster: config.clusters[0].cluster, entry: config.users[0], config, api, dir });
    writeTree(dir, { edited: JSON.stringify(config) });
    return join(dir, 'edited');
  };

  it('takes its token from a credential plugin', async () => {
    const { client } = await connect(
      edited(({ entry, api }) => {
        const reply = JSON.stringify({ status: { token: readFileSync(api.tokenFile, 'utf8').trim() } });
        entry.user = { exec: { apiVersion: V1BETA1, command: 'echo', args: [reply] } };
      }),
    );
    assert.deepEqual((await client.request('GET', '/api/v1/pods')).items, []);
  });

  it('runs a credential plugin with its variables, and again only once its token has expired', async () => {
    for (const [expirationTimestamp, runs] of [
      ['2999-01-01T00:00:00Z', 'x'],
      ['2001-01-01T00:00:00Z', 'xx'],
    ]) {
      const { client, dir } = await connect(
        edited(({ entry, api, dir }) => {
          const status = { token: readFileSync(api.tokenFile, 'utf8').trim(), expirationTimestamp };
          const args = ['-c', 'printf x >> "$0"; echo "$REPLY_JSON"', join(dir, 'runs')];
          const env = [{ name: 'REPLY_JSON', value: JSON.stringify({ status }) }];
          entry.user = { exec: { apiVersion: V1BETA1, command: 'sh', args, env } };
        }),
      );
      await client.request('GET', '/api/v1/pods');
      await client.request('GET', '/api/v1/pods');
      assert.equal(readFileSync(join(dir, 'runs'), 'utf8'), runs);
    }
  });

  it("passes on a failed credential plugin's complaint, and never its output", async () => {
    for (const [script, message] of [
      ['echo hunter2; echo log in first >&2; exit 1', /credential plugin sh failed: log in first$/],
      ['echo hunter2', /credential plugin sh printed no ExecCredential$/],
    ]) {
      const exec = { apiVersion: V1BETA1, command: 'sh', args: ['-c', script] };
      const { client } = await connect(edited(({ entry }) => (entry.user = { exec })));
      await assert.rejects(client.request('GET', '/api/v1/pods'), { message });
    }
  });

  const hungPlugin = edited(({ entry, dir }) => {
    entry.user = {
      exec: {
        apiVersion: V1BETA1,
        command: 'sh',
        args: ['-c', 'echo $$ > "$0"; exec sleep 20', join(dir, 'pid')],
      },
    };
  });
  const pluginPid = (dir) =>
    eventually(() => Number(/^(\d+)\n/.exec(readFileSync(join(dir, 'pid'), 'utf8'))[1]));
  const hasExited = (pid) => eventually(() => assert.throws(() => process.kill(pid, 0), { code: 'ESRCH' }));

  it('ends a credential plugin that gives no answer in time', async () => {
    const clock = runningClock(scratch);
    const { client, dir } = await connect(hungPlugin);
    const refused = assert.rejects(client.request('GET', '/api/v1/pods'), {
      code: 'unavailable',
      message: /credential plugin sh gave no answer within 15000 ms/,
    });
    const pid = await pluginPid(dir);
    await clock.tickAsync(15_000);
    await refused;
    await hasExited(pid);
  });

  it('ends a credential plugin when its request is aborted', async () => {
    const { client, dir } = await connect(hungPlugin);
    const abort = new AbortController();
    const request = client.request('GET', '/api/v1/pods', { signal: abort.signal });
    const pid = await pluginPid(dir);
    abort.abort();
    await assert.rejects(request, /aborted/);
    await hasExited(pid);
  });

  it('passes over an empty file of a list, as kubectl does', async () => {
    const { client } = await connect((api, dir) => {
      writeTree(dir, { empty: '', comments: '# nothing yet\n' });
      return [join(dir, 'empty'), join(dir, 'comments'), api.kubeconfig].join(delimiter);
    });
    assert.deepEqual((await client.request('GET', '/api/v1/pods')).items, []);
  });

  it('reads the token file of the current user only', async () => {
    const { client } = await connect(
      edited(({ config }) =>
        config.users.push(
          { name: 'unused', user: { tokenFile: 'absent' } },
          { name: 'also-unused', user: { 'token-file': '/absent' } },
        ),
      ),
    );
    assert.deepEqual((await client.request('GET', '/api/v1/pods')).items, []);
    await assert.rejects(connect(edited(({ entry }) => (entry.user.tokenFile = 'absent'))), {
      code: 'invalid',
      message: /cannot load kubeconfig .*edited: ENOENT.*absent/,
    });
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
});

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { chmodSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { load } from 'js-yaml';
import sinon from 'sinon';
import { KubeClient } from '../../../shared/kube/index.ts';
import { idToken } from '../../fakes/tls-api.ts';
import { PROJECT_ROOT } from '../../lab/layout.ts';
import { run } from '../../lab/command.ts';
import { useScratch } from '../../scratch.ts';
import { CASES, expiredOidc, kubeconfig, useKubeconfigCases } from './kubeconfig-cases.ts';

describe('a kubeconfig', () => {
  const cases = useKubeconfigCases();
  const scratch = useScratch();
  let warnings;
  beforeEach(() => {
    warnings = [];
    sinon
      .stub(process, 'emitWarning')
      .callsFake((warning) => warnings.push(warning.replace(/^kubeconfig \S+ /, '')));
  });
  afterEach(() => {
    sinon.restore();
    cases.api.refuses = () => false;
  });

  function connect(path, options) {
    const client = new KubeClient({ kubeconfig: path, ...options });
    scratch.defer(() => client.close());
    return (request) => client.request('POST', '/version', { body: 'ü', ...request });
  }
  /** A user whose plugin runs this script, with a scratch file as `$0`. */
  const scripted = (script, file, fields) => ({
    user: { exec: { command: 'sh', args: ['-c', script, file], ...fields } },
  });

  for (const [name, make, outcome] of CASES) {
    it(`${outcome instanceof RegExp ? 'is refused, with the cause, for' : 'works with'} ${name}`, async () => {
      const seen = cases.seen(make, (path) => connect(path)());
      if (outcome instanceof RegExp) await assert.rejects(seen, { name: 'RationError', message: outcome });
      else assert.deepEqual(await seen, cases.expected(outcome));
    });
  }

  it('may lead to a server that is no API server, and the error says so', async () => {
    const client = new KubeClient({ kubeconfig: cases.write({}) });
    scratch.defer(() => client.close());
    await assert.rejects(client.list('/api/v1/pods', {}, assert.fail), /the reply is not a Kubernetes list$/);
  });

  it('warns of each thing that its context says in vain', () => {
    connect(cases.write({}));
    assert.deepEqual(warnings, []);
    connect(
      cases.write({
        cluster: { proxy: 'x' },
        user: { token: 't', 'as-group': [], exec: { command: 'x', arg: [] } },
      }),
    );
    assert.deepEqual(warnings, [
      'cluster "a": the field "proxy" is unknown, and has no effect',
      'user "a": the field "as-group" is unknown, and has no effect',
      'user "a": the field "exec.arg" is unknown, and has no effect',
      'user "a": exec is not used, since token is set',
    ]);
  });

  it('warns of fields that are misplaced, overridden or incomplete', () => {
    const { config } = expiredOidc(cases.api)['auth-provider'];
    for (const [changes, expected] of [
      [{ users: [{ name: 'a', user: { token: 't' }, as: 'bob' }] }, /"as" has no effect outside "user:"/],
      [{ as: 'bob' }, /^the field "as" is unknown/],
      [{ user: { token: 't', tokenFile: '../token' } }, /token is used only until tokenFile/],
      [{ user: { password: 'p' } }, /password is not used/],
      [{ user: { 'client-key': '../ann.key' } }, /client key is not used/],
      [{ user: { exec: { command: 'x' } } }, /exec has no apiVersion/],
      [
        { user: { 'auth-provider': { name: 'oidc', config: { ...config, id_token: 'x' } } } },
        /"auth-provider.config.id_token" is unknown/,
      ],
    ]) {
      warnings = [];
      connect(cases.write(changes));
      assert.match(warnings.join('\n'), expected);
      assert.equal(warnings.length, 1);
    }
  });

  it('runs its plugin once for many requests, and once more when the token is refused', async () => {
    const runs = join(scratch.dir(), 'runs');
    const send = connect(
      cases.write(scripted(`printf x >> "$0"; echo "{status: {token: $(cat "$0")}}"`, runs)),
    );
    await Promise.all([send(), send(), send()]);
    await send();
    assert.equal(readFileSync(runs, 'utf8'), 'x');
    cases.api.refuses = ({ authorization }) => authorization === 'Bearer x';
    await Promise.all([send(), send(), send()]);
    assert.equal(readFileSync(runs, 'utf8'), 'xx');
  });

  it("goes on with a plugin's run that another request has given up", async () => {
    const send = connect(cases.write(scripted('sleep 0.2; echo "{status: {token: t}}"', '')));
    const abort = new AbortController();
    const [first, second] = [send({ signal: abort.signal }), send()];
    setImmediate(() => abort.abort());
    await assert.rejects(first, /aborted/);
    await second;
  });

  it("connects anew with a plugin's next certificate", async () => {
    const reply = join(scratch.dir(), 'reply');
    const send = connect(cases.write(scripted('cat "$0"', reply)));
    for (const name of ['ann', 'localhost']) {
      const [clientCertificateData, clientKeyData] = ['crt', 'key'].map((end) =>
        cases.api.pem(`${name}.${end}`),
      );
      const status = {
        clientCertificateData,
        clientKeyData,
        expirationTimestamp: '2001-01-01T00:00:00+02:00',
      };
      writeFileSync(reply, JSON.stringify({ status }));
      await send();
      assert.equal(cases.api.seen.certificate, name);
    }
  });

  it('lets a plugin ask at a terminal, past the deadline', async () => {
    const script =
      'echo Password: >&2; read word; sleep 0.3; case $KUBERNETES_EXEC_INFO in *true*) echo "{status: {token: $word}}";; esac';
    const env = {
      KUBECONFIG: cases.write(scripted(script, '', { interactiveMode: 'Always' })),
      CODE: `import { readAccess } from './dist/shared/kube/access.js';
        import { Credentials } from './dist/shared/kube/credentials.js';
        console.log((await new Credentials(readAccess(process.env.KUBECONFIG)).identity(100)).headers.authorization);`,
    };
    const argv = ['script', '-qec', `${process.execPath} --input-type=module -e "$CODE"`, '/dev/null'];
    assert.match(await run(argv, { env, input: 'typed\n', cwd: PROJECT_ROOT }), /Password:.*Bearer typed/s);
  });

  it('is read again when its token is refused, and says so if it cannot be', async () => {
    const path = cases.write({ user: { token: 'old' } });
    const send = connect(path);
    cases.api.refuses = ({ authorization }) => authorization === 'Bearer old';
    writeFileSync(path, '');
    await assert.rejects(send(), { status: 401, message: /with old credentials \(.*it is empty\)/ });
    writeFileSync(path, JSON.stringify(kubeconfig(cases.api)));
    await send();
  });

  it('keeps renewed OIDC tokens, and all else that it had', async () => {
    const path = cases.write({
      user: { ...expiredOidc(cases.api), as: 'bob' },
      preferences: { colors: true },
    });
    chmodSync(path, 0o640);
    const expected = JSON.parse(readFileSync(path, 'utf8'));
    writeFileSync(path, JSON.stringify(expected).replace('"colors":true', '"colors": yes'));
    Object.assign(expected.users[0].user['auth-provider'].config, {
      'id-token': idToken(4e9),
      'refresh-token': 'second',
    });
    // The second must take the first one's tokens, as the provider would refuse it.
    for (const send of [connect(path), connect(path)]) await send();
    assert.deepEqual([load(readFileSync(path, 'utf8')), statSync(path).mode & 0o777], [expected, 0o640]);
  });

  it('does not wait for ever for a silent proxy', async () => {
    const silent = createServer((socket) => socket.resume());
    await once(silent.listen(0, '127.0.0.1'), 'listening');
    scratch.defer(() => silent.close());
    for (const scheme of ['http', 'socks5']) {
      const send = connect(
        cases.write({ cluster: { 'proxy-url': `${scheme}://127.0.0.1:${silent.address().port}` } }),
      );
      await assert.rejects(send({ timeoutMs: 100 }), /proxy .*silent for 100 ms/);
      await assert.rejects(send({ signal: AbortSignal.timeout(50) }), /aborted/);
    }
  });
});

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { idToken, tlsApi } from '../../fakes/tls-api.ts';
import { writeTree } from '../../scratch.ts';

const V1 = 'client.authentication.k8s.io/v1';
const TOKEN = { authorization: 'Bearer t' };
/** Its token tells its arguments, a variable and what it was told. */
const PLUGIN = `#!/bin/sh
token=$(printf '%s' "[\\"$*\\",\\"$GREETING\\",$KUBERNETES_EXEC_INFO]" | /usr/bin/base64 -w0)
printf '{"kind":"ExecCredential","apiVersion":"%s","status":{"token":"told-%s"}}' "\${VERSION:-${V1}}" "$token"
`;
const exec = (fields) => ({
  exec: { apiVersion: V1, interactiveMode: 'Never', command: '../bin/plugin', ...fields },
});
const printing = (status, apiVersion = V1) =>
  exec({ command: 'printf', args: ['%s', JSON.stringify({ kind: 'ExecCredential', apiVersion, status })] });
const told = (args, greeting, spec, apiVersion = V1) => ({
  told: [args, greeting, { kind: 'ExecCredential', apiVersion, spec: { interactive: false, ...spec } }],
});

/** A kubeconfig in a folder below the certificates. `cluster` and `user` change the entries that are used. */
export function kubeconfig(api, { cluster, user = { token: 't' }, ...rest } = {}) {
  return {
    ...{ apiVersion: 'v1', kind: 'Config', 'current-context': 'a' },
    contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
    clusters: [
      { name: 'a', cluster: { server: api.urls.api, 'certificate-authority': '../root.crt', ...cluster } },
    ],
    users: [{ name: 'a', user }],
    ...rest,
  };
}

const yaml = ({ urls }, cluster = 'certificate-authority: ../root.crt', user = 'token: t') =>
  `# für den Test\ncurrent-context: 2024-01-01\ncontexts:\n- name: 2024-01-01\n  context: { cluster: a, user: a }\n` +
  `clusters:\n- name: a\n  cluster:\n    server: ${urls.api}\n    ${cluster}\nusers:\n- name: a\n  user:\n    ${user}\n`;
const data = (api, name) => btoa(api.pem(name));
const trusting =
  (name, server = 'api') =>
  (api) => ({ cluster: { server: api.urls[server], 'certificate-authority': `../${name}.crt` } });
const noCa = { 'certificate-authority': undefined };
const ANN = { 'client-certificate': '../ann.crt', 'client-key': '../ann.key' };
const oidc = (api, tokens) => ({
  'auth-provider': {
    name: 'oidc',
    config: {
      ...{ 'idp-issuer-url': api.urls.api, 'idp-certificate-authority-data': data(api, 'root.crt') },
      ...{ 'client-id': 'me', 'client-secret': 'secret', ...tokens },
    },
  },
});
export const expiredOidc = (api, refreshToken = 'first') =>
  oidc(api, { 'id-token': idToken(1), 'refresh-token': refreshToken });

/**
 * Each has a name, a kubeconfig, and what the server then sees or why it is refused. A kubeconfig is a text, changes for
 * `kubeconfig`, or a list of those; `null` is a file that is missing. kubectl agrees, unless a fourth value says how not.
 */
export const CASES = [
  ['YAML, with a name that looks like a date', yaml, TOKEN],
  ['a BOM and CRLF', (api) => `\ufeff${yaml(api).replaceAll('\n', '\r\n')}`, TOKEN],
  ['UTF-16, as PowerShell writes it', (api) => Buffer.from(`\ufeff${yaml(api)}`, 'utf16le'), TOKEN],
  ['JSON with tabs', (api) => JSON.stringify(kubeconfig(api), null, '\t'), TOKEN],
  ['a second document', (api) => `---\n${yaml(api)}---\nusers: []\n`, TOKEN],
  ['a key twice', (api) => yaml(api, undefined, 'token: old\n    token: t'), TOKEN],
  [
    'an anchor and a merge key',
    (api) => `preferences: { x: &base { token: t } }\n${yaml(api, undefined, '<<: *base')}`,
    TOKEN,
  ],
  ['yes for true', (api) => yaml(api, 'insecure-skip-tls-verify: yes'), TOKEN],
  ['no for false', (api) => yaml(api, 'insecure-skip-tls-verify: no'), /no certificate-authority is set/],
  ['yes for a text', (api) => yaml(api, undefined, 'token: yes'), /user "a": token: .*expected string/],
  ['a number for a text', (api) => yaml(api, undefined, 'token: 0123'), /user "a": token: .*expected string/],
  [
    'null and empty fields',
    () => ({
      cluster: { 'proxy-url': '', 'tls-server-name': null },
      user: { token: 't', as: '', exec: null },
    }),
    TOKEN,
  ],
  ['another kind of file', () => ({ kind: 'Pod' }), /kind: .*"Config"/],
  [
    'broken entries that are not used',
    (api) => {
      const { clusters, users, contexts } = kubeconfig(api);
      return {
        clusters: [
          { name: 'b', cluster: {} },
          { name: 'c', cluster: { 'certificate-authority': 'absent' } },
          ...clusters,
        ],
        users: [
          { name: 'b', user: { tokenFile: 'absent', exec: {} } },
          { name: 'c' },
          { user: {} },
          ...users,
        ],
        contexts: [{ name: 'b', context: {} }, { name: 'c', context: null }, ...contexts],
      };
    },
    TOKEN,
  ],
  [
    'two users of one name',
    () => ({ users: ['t', 'u'].map((token) => ({ name: 'a', user: { token } })) }),
    /user "a": there are two/,
  ],
  [
    'a list, in which the first entry of a name wins whole',
    () => [
      null,
      '',
      { contexts: [], clusters: [], 'current-context': '' },
      { user: { token: 'later', as: 'bob' } },
      { 'current-context': 'b' },
    ],
    TOKEN,
  ],
  ['a list with a broken file', () => [{}, 'users: ['], /cannot load kubeconfig .*1: unexpected end/],

  ['a CA that is an intermediate', trusting('cluster'), TOKEN],
  ["the server's own certificate as the CA", trusting('api'), TOKEN],
  [
    'a bundle of CAs as wrapped data',
    (api) => ({
      cluster: {
        ...noCa,
        'certificate-authority-data': btoa(api.pem('sibling.crt') + api.pem('cluster.crt')).replace(
          /.{76}/g,
          '$&\n',
        ),
      },
    }),
    TOKEN,
  ],
  ['another intermediate of the same root', trusting('sibling'), /certificate is not from .*sibling.crt/],
  ['an intermediate that has expired', trusting('expired'), /certificate has expired/],
  ['an issuer that is no CA', trusting('api', 'forged'), /on the API server failed: .*(purpose|invalid CA)/],
  [
    'a name that is only the common name',
    (api) => ({ cluster: { server: api.urls.nameless, 'tls-server-name': 'localhost' } }),
    /not for localhost/,
  ],
  [
    'a tls-server-name',
    (api) => ({
      cluster: { server: api.urls.api.replace('127.0.0.1', 'localhost'), 'tls-server-name': 'api.test' },
    }),
    TOKEN,
  ],
  [
    'an address as tls-server-name',
    (api) => ({
      cluster: { server: api.urls.api.replace('127.0.0.1', 'localhost'), 'tls-server-name': '127.0.0.1' },
    }),
    TOKEN,
  ],
  [
    'a wrong tls-server-name',
    () => ({ cluster: { 'tls-server-name': 'other.test' } }),
    /not for other.test, but for .*api.test/,
  ],
  [
    'a CA that is no certificate',
    () => ({ cluster: { 'certificate-authority': '../root.key' } }),
    /root.key is no certificate/,
  ],
  [
    'CA data that is not base64',
    (api) => ({ cluster: { ...noCa, 'certificate-authority-data': api.pem('root.crt') } }),
    /data: expected base64/,
  ],
  [
    'CA data with padding inside it',
    (api) => ({ cluster: { ...noCa, 'certificate-authority-data': `QQ==${data(api, 'root.crt')}` } }),
    /data: expected base64/,
  ],
  [
    'a CA and no verification',
    () => ({ cluster: { 'insecure-skip-tls-verify': true } }),
    /certificate-authority and insecure-skip-tls-verify exclude/,
  ],
  ['no server', () => ({ cluster: { server: undefined } }), /cluster "a": server: expected the URL/],
  [
    'a server with a path',
    (api) => ({ cluster: { server: `${api.urls.api}/k8s/c-1/?x=1` } }),
    { ...TOKEN, path: '/k8s/c-1/version' },
  ],
  [
    'plain HTTP, as to kubectl proxy',
    (api) => ({ cluster: { ...noCa, server: api.urls.plain }, user: {} }),
    {},
  ],
  [
    'plain HTTP and a missing user',
    (api) => ({ cluster: { ...noCa, server: api.urls.plain }, users: [] }),
    {},
  ],
  ['a missing user', () => ({ users: [] }), /there is no user "a"/],
  [
    'a bare host and port',
    (api) => ({ cluster: { ...noCa, server: api.urls.plain.slice(7) }, user: {} }),
    {},
  ],
  [
    'plain HTTP with a token',
    (api) => ({ cluster: { ...noCa, server: api.urls.plain } }),
    /will not send credentials to http:/,
    {},
  ],
  ...['http', 'https', 'socks5'].map((scheme) => [
    `a proxy by ${scheme}, with an intermediate CA and a client certificate`,
    (api) => ({
      cluster: { 'proxy-url': api.urls[scheme], 'certificate-authority': '../cluster.crt' },
      user: ANN,
    }),
    { certificate: 'ann', proxy: '127.0.0.1' },
  ]),
  ...['http', 'socks5'].map((scheme) => [
    `a name that only the ${scheme} proxy resolves`,
    (api) => ({
      cluster: { server: api.urls.api.replace('127.0.0.1', 'api.test'), 'proxy-url': api.urls[scheme] },
    }),
    { ...TOKEN, proxy: 'api.test' },
  ]),
  [
    'a proxy with a password',
    (api) => ({ cluster: { 'proxy-url': api.urls.http.replace('//', '//ann:p%40ss@') } }),
    { ...TOKEN, proxy: '127.0.0.1 ann:p@ss' },
  ],
  [
    'a proxy that refuses',
    (api) => ({ cluster: { 'proxy-url': api.urls.http.replace('//', '//nobody:x@') } }),
    /proxy 127.0.0.1:\d+: refused .* HTTP 407/,
  ],
  [
    'a wrong server behind a proxy',
    (api) => ({ cluster: { server: api.urls.nameless, 'proxy-url': api.urls.socks5 } }),
    /not for 127.0.0.1/,
  ],
  [
    'a proxy of another kind',
    (api) => ({ cluster: { 'proxy-url': api.urls.http.replace('http', 'ftp') } }),
    /proxy-url: expected an http/,
  ],

  [
    'a token file, which goes before the token',
    () => ({ user: { token: 'old', tokenFile: '../token' } }),
    TOKEN,
  ],
  ['a token beside a missing token file', () => ({ user: { token: 't', tokenFile: 'absent' } }), TOKEN],
  ['a missing token file', () => ({ user: { tokenFile: 'absent' } }), /ENOENT.*absent/],
  [
    'a password',
    () => ({ user: { username: 'ann', password: 'pä' } }),
    { authorization: 'Basic YW5uOnDDpA==' },
  ],
  ['a password and a token', () => ({ user: { username: 'ann', token: 't' } }), /token and username exclude/],
  [
    'certificate data and a token',
    (api) => ({
      user: {
        token: 't',
        'client-certificate-data': data(api, 'ann.crt'),
        'client-key-data': data(api, 'ann.key'),
      },
    }),
    { ...TOKEN, certificate: 'ann' },
  ],
  ['a certificate with no key', () => ({ user: { 'client-certificate': '../ann.crt' } }), /needs client-key/],
  [
    "a certificate with another's key",
    () => ({ user: { ...ANN, 'client-key': '../api.key' } }),
    /certificate and key cannot be used/,
  ],
  [
    'impersonation',
    () => ({
      user: {
        token: 't',
        as: 'Zoë 李',
        'as-uid': '7',
        'as-groups': ['dev, ops', 'ü'],
        'as-user-extra': { 'a.test/team (100%)': ['x', 'y'], none: [] },
      },
    }),
    {
      ...{
        ...TOKEN,
        'impersonate-user': 'Zoë 李',
        'impersonate-uid': '7',
        'impersonate-group': 'dev, ops|ü',
      },
      'impersonate-extra-a.test%2fteam%20%28100%25%29': 'x|y',
    },
  ],
  [
    'groups with no user to impersonate',
    () => ({ user: { token: 't', 'as-groups': ['dev'] } }),
    /as-groups .* need as/,
  ],
  [
    'a valid id-token',
    (api) => ({ user: oidc(api, { 'id-token': idToken(5e9) }) }),
    { authorization: `Bearer ${idToken(5e9)}` },
  ],
  [
    'an id-token that has expired',
    (api) => ({ user: expiredOidc(api) }),
    { authorization: `Bearer ${idToken(4e9)}` },
  ],
  [
    'a refresh token that is refused',
    (api) => ({ user: expiredOidc(api, 'spent') }),
    /cannot renew the id-token .*invalid_grant/,
  ],
  ['the auth-provider gcp', () => ({ user: { 'auth-provider': { name: 'gcp' } } }), /gke-gcloud-auth-plugin/],

  [
    'a plugin beside the kubeconfig, with arguments and variables',
    () => ({
      user: { as: 'bob', ...exec({ args: ['a b', '$HOME'], env: [{ name: 'GREETING', value: 'hi' }] }) },
    }),
    { ...told('a b $HOME', 'hi'), 'impersonate-user': 'bob' },
  ],
  [
    'a plugin of v1beta1, with no interactiveMode',
    () => ({
      user: exec({
        apiVersion: `${V1}beta1`,
        interactiveMode: undefined,
        env: [{ name: 'VERSION', value: `${V1}beta1` }],
      }),
    }),
    told('', '', {}, `${V1}beta1`),
  ],
  [
    'a plugin that is told of the cluster',
    () => ({
      cluster: {
        'tls-server-name': 'api.test',
        'disable-compression': true,
        extensions: [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'x', n: 1 } }],
      },
      user: exec({ provideClusterInfo: true }),
    }),
    (api) =>
      told('', '', {
        cluster: {
          ...{
            server: api.urls.api,
            'tls-server-name': 'api.test',
            'certificate-authority-data': data(api, 'root.crt'),
          },
          ...{ 'disable-compression': true, config: { audience: 'x', n: 1 } },
        },
      }),
  ],
  [
    'a plugin whose own PATH lacks it',
    () => ({
      user: { exec: { ...printing({ token: 't' }).exec, env: [{ name: 'PATH', value: '/absent' }] } },
    }),
    TOKEN,
  ],
  [
    "a plugin's certificate",
    (api) => ({
      user: printing({ clientCertificateData: api.pem('ann.crt'), clientKeyData: api.pem('ann.key') }),
    }),
    { certificate: 'ann' },
  ],
  [
    "a plugin's token and certificate",
    (api) => ({
      user: printing({
        token: 't',
        clientCertificateData: api.pem('ann.crt'),
        clientKeyData: api.pem('ann.key'),
      }),
    }),
    { ...TOKEN, certificate: 'ann' },
  ],
  [
    "a plugin's token that has expired already",
    () => ({ user: printing({ token: 't', expirationTimestamp: '2001-01-01T00:00:00.123456789Z' }) }),
    TOKEN,
  ],
  [
    'a plugin that says much on its standard error',
    () => ({
      user: exec({
        command: 'sh',
        args: [
          '-c',
          'yes | head -c 2000000 >&2; exec "$@"',
          'sh',
          'printf',
          ...printing({ token: 't' }).exec.args,
        ],
      }),
    }),
    TOKEN,
  ],
  [
    'a plugin that may ask, with no terminal',
    () => ({ user: exec({ interactiveMode: 'IfAvailable' }) }),
    told('', '', {}),
  ],
  [
    'a plugin that may not be run',
    () => ({ user: exec({ command: '../token' }) }),
    /credential plugin .*token .*EACCES/,
  ],
  [
    'a plugin beside a token file',
    () => ({ user: { tokenFile: '../token', ...exec({ command: 'false' }) } }),
    TOKEN,
  ],
  ['a plugin beside a token', () => ({ user: { token: 't', ...exec({ command: 'false' }) } }), TOKEN],
  [
    'a plugin beside a certificate',
    () => ({ user: { ...ANN, ...exec({ command: 'false' }) } }),
    { certificate: 'ann' },
  ],
  [
    'a plugin that is not installed',
    () => ({ user: exec({ command: 'absent-plugin', installHint: 'Get it\nfrom \x1b[1mus' }) }),
    /absent-plugin is not installed. Get it from us$/,
  ],
  ['a plugin with no command', () => ({ user: exec({ command: undefined }) }), /user "a": exec.command/],
  [
    'a plugin that needs a terminal',
    () => ({ user: exec({ interactiveMode: 'Always' }) }),
    /standard input is not a terminal/,
  ],
  [
    'a plugin of v1alpha1',
    () => ({ user: exec({ apiVersion: `${V1}alpha1` }) }),
    /exec.apiVersion: .*v1beta1/,
  ],
  [
    'a plugin that answers in another version',
    () => ({ user: printing({ token: 't' }, `${V1}beta1`) }),
    /printed the apiVersion .*v1beta1/,
  ],
  ['a plugin that gives nothing', () => ({ user: printing({}) }), /expected a token or a certificate/],
  [
    'a plugin that gives a wrong expiry',
    () => ({ user: printing({ token: 't', expirationTimestamp: 'soon' }) }),
    /status.expirationTimestamp/,
  ],
  [
    'a plugin that gives half a certificate',
    (api) => ({ user: printing({ clientCertificateData: api.pem('ann.crt') }) }),
    /go together/,
  ],
];

/** Call inside `describe`. Gives the servers, and what runs `CASES` on them. */
export function useKubeconfigCases() {
  const cases = {
    /** Gives the value for `$KUBECONFIG`. */
    write(configs) {
      const dir = mkdtempSync(join(cases.api.dir, 'case-'));
      const paths = [configs].flat().map((config, index) => {
        const isText = typeof config === 'string' || Buffer.isBuffer(config);
        if (config !== null)
          writeFileSync(
            join(dir, `${index}`),
            isText ? config : JSON.stringify(kubeconfig(cases.api, config)),
          );
        return join(dir, `${index}`);
      });
      return paths.join(delimiter);
    },

    /** What the server sees when `send` is given this kubeconfig. It throws what `send` throws. */
    async seen(make, send) {
      Object.assign(cases.api, { seen: undefined, proxied: undefined });
      await send(cases.write(make(cases.api)));
      const { authorization = '', ...rest } = cases.api.seen;
      return authorization.startsWith('Bearer told-')
        ? { ...rest, told: JSON.parse(atob(authorization.slice(12))) }
        : cases.api.seen;
    },
    expected: (outcome) => (typeof outcome === 'function' ? outcome(cases.api) : outcome),
  };
  before(async () => {
    const dir = mkdtempSync(join(tmpdir(), 'ration-'));
    cases.api = await tlsApi(dir);
    writeTree(dir, { token: ' t\r\n' });
    mkdirSync(join(dir, 'bin'));
    writeFileSync(join(dir, 'bin/plugin'), PLUGIN, { mode: 0o755 });
  });
  after(() => {
    cases.api.close();
    rmSync(cases.api.dir, { recursive: true, force: true });
  });
  return cases;
}

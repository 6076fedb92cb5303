import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { run } from '../lab/command.ts';

const CA = 'basicConstraints=critical,CA:TRUE';
const leaf = (names) => ['basicConstraints=CA:FALSE', ...(names ? [`subjectAltName=${names}`] : [])];
/** By common name: its issuer and extensions. `cluster` and `sibling` are intermediates. */
const CERTIFICATES = {
  root: [undefined, CA],
  cluster: ['root', CA],
  sibling: ['root', CA],
  api: ['cluster', ...leaf('IP:127.0.0.1,DNS:api.test')],
  localhost: ['cluster', ...leaf()],
  forged: ['api', ...leaf('IP:127.0.0.1')],
  ann: ['cluster', ...leaf()],
};

export const idToken = (exp) => `e30.${Buffer.from(JSON.stringify({ exp })).toString('base64url')}.c2ln`;

/**
 * Servers on loopback that note in `seen` who the last request was from, with their certificates in `dir`. `urls` has
 * `api`, which is an identity provider too; `plain`; `nameless`, with only a common name; `forged`, whose issuer is no CA;
 * and the proxies `http`, `https` and `socks5`, which lead only to those.
 */
export async function tlsApi(dir) {
  const openssl = (...args) => run(['openssl', ...args], { cwd: dir });
  for (const [name, [issuer, ...extensions]] of Object.entries(CERTIFICATES))
    await openssl(
      ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-days', '2'],
      ...['-subj', `/CN=${name}`, '-keyout', `${name}.key`, '-out', `${name}.crt`],
      ...(issuer ? ['-CA', `${issuer}.crt`, '-CAkey', `${issuer}.key`] : []),
      ...extensions.flatMap((each) => ['-addext', each]),
    );
  await openssl(...`req -new -key cluster.key -subj /CN=cluster -addext ${CA} -out csr`.split(' '));
  await openssl(
    ...'x509 -req -in csr -copy_extensions copy -CA root.crt -CAkey root.key -days 0 -out expired.crt'.split(
      ' ',
    ),
  );
  const pem = (name) => readFileSync(join(dir, name), 'utf8');
  const api = { dir, pem, urls: {}, seen: undefined, proxied: undefined, refuses: () => false };

  async function serve(request, response) {
    const reply = (status, body) =>
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    const path = request.url.replace(/\?.*/, '');
    if (path === '/.well-known/openid-configuration')
      return reply(200, { token_endpoint: `${api.urls.api}/token` });
    if (path === '/token') {
      const form = new URLSearchParams(await text(request));
      return form.get('refresh_token') === 'first' && form.get('client_secret') === 'secret'
        ? reply(200, { access_token: 'unused', id_token: idToken(4e9), refresh_token: 'second' })
        : reply(400, { error: 'invalid_grant' });
    }
    const headers = Object.entries(request.headersDistinct)
      .filter(([name]) => /^(authorization|impersonate-)/.test(name))
      .map(([name, values]) => [
        name,
        values.map((value) => Buffer.from(value, 'latin1').toString()).join('|'),
      ]);
    const certificate = request.socket.getPeerCertificate?.().subject?.CN;
    api.seen = {
      ...Object.fromEntries(headers),
      ...(certificate && { certificate }),
      ...(path !== '/version' && { path }),
      ...(api.proxied && { proxy: api.proxied }),
    };
    return reply(api.refuses(api.seen) ? 401 : 200, { major: '1', minor: '34', gitVersion: 'v1.34.0' });
  }

  const sockets = new Set();
  function relay(client, port, how, accepted) {
    if (!Object.values(api.urls).some((url) => url.endsWith(`:${port}`))) return client.destroy();
    api.proxied = how;
    const server = connect(
      port,
      '127.0.0.1',
      () => (client.write(accepted), client.pipe(server).pipe(client)),
    );
    return sockets.add(server.on('error', () => client.destroy()));
  }
  const proxy = (server) =>
    server.on('connect', ({ url, headers }, client) => {
      const login = atob(headers['proxy-authorization']?.slice(6) ?? '');
      if (login.startsWith('nobody')) return client.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n');
      const [host, port] = url.split(':');
      return relay(client, Number(port), `${host} ${login}`.trim(), 'HTTP/1.1 200 OK\r\n\r\n');
    });
  const socks = (client) =>
    client.once('data', () => {
      client.write(Buffer.from([5, 0]));
      client.once('data', (asked) => {
        const host = asked[3] === 3 ? asked.subarray(5, -2).toString() : asked.subarray(4, -2).join('.');
        relay(
          client,
          asked.readUInt16BE(asked.length - 2),
          host,
          Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
        );
      });
    });
  const secure = (...chain) => {
    const cert = [...chain, 'cluster'].map((name) => pem(`${name}.crt`)).join('');
    return https.createServer(
      { cert, key: pem(`${chain[0]}.key`), requestCert: true, rejectUnauthorized: false },
      serve,
    );
  };
  const servers = [
    ['api', 'https', secure('api')],
    ['nameless', 'https', secure('localhost')],
    ['forged', 'https', secure('forged', 'api')],
    ['plain', 'http', http.createServer(serve)],
    ['http', 'http', proxy(http.createServer())],
    ['https', 'https', proxy(secure('api'))],
    ['socks5', 'socks5', createServer(socks)],
  ];
  for (const [name, scheme, server] of servers) {
    server.on('connection', (socket) => sockets.add(socket.on('error', () => {})));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    api.urls[name] = `${scheme}://127.0.0.1:${server.address().port}`;
  }
  api.close = () => {
    for (const socket of sockets) socket.destroy();
    for (const [, , server] of servers) server.close();
  };
  return api;
}

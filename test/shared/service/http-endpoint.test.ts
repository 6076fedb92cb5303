import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import sinon from 'sinon';
import { CONNECTION_MS, HttpEndpoint, MAX_CONNECTIONS } from '../../../shared/service/http-endpoint.ts';
import { SharedReply } from '../../../shared/service/shared-reply.ts';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';

const TENANT = '127.0.0.2';
const get = (path) => `GET ${path} HTTP/1.1\r\nHost: agent\r\n\r\n`;

describe('an HTTP endpoint that a tenant can reach', () => {
  const scratch = useScratch();
  let endpoint, runs;
  afterEach(() => sinon.restore());

  beforeEach(async () => {
    runs = [];
    const routes = new Map([
      ['/healthz', () => ({ body: 'ok' })],
      ['/metrics', () => new Promise((resolve) => runs.push(() => resolve({ body: 'figures' })))],
    ]);
    endpoint = await HttpEndpoint.listen({ host: '127.0.0.1', port: 0 }, routes);
    scratch.defer(() => endpoint.close());
  });

  /** `reply` gives all that came before the connection closed. */
  async function open(localAddress, text = '') {
    const socket = connect({ host: '127.0.0.1', port: endpoint.port, localAddress });
    let received = '';
    socket.on('data', (data) => (received += data)).on('error', () => undefined);
    const reply = new Promise((resolve) => socket.on('close', () => resolve(received)));
    await once(socket, 'connect');
    socket.write(text);
    return Object.assign(socket, { reply });
  }
  const probe = async () => (await open('127.0.0.1', get('/healthz'))).reply;

  for (const count of [MAX_CONNECTIONS, 10 * MAX_CONNECTIONS]) {
    it(`keeps a probe's connection through ${count} of the tenant's, and no more than the limit`, async () => {
      const early = await open('127.0.0.1');
      const flood = [];
      while (flood.length < count) flood.push(await open(TENANT, 'GET /metr'));
      await eventually(() => assert.equal(flood.filter(({ closed }) => !closed).length, MAX_CONNECTIONS - 1));
      early.write(get('/healthz'));
      assert.match(await early.reply, /^HTTP\/1.1 200 [^]*ok/);
      assert.match(await probe(), /^HTTP\/1.1 200 /);
    });

    it(`collects metrics twice for ${count} requests at once`, async () => {
      const flood = [];
      while (flood.length < count) flood.push(await open(TENANT, get('/metrics')));
      assert.match(await probe(), /^HTTP\/1.1 200 /);
      assert.equal(runs.length, 1);
      runs[0]();
      await eventually(() => runs[1]());
      assert.match(await flood.at(-1).reply, /figures/);
      await Promise.all(flood.map(({ reply }) => reply));
      assert.equal(runs.length, 2);
    });
  }

  it('closes a connection whose request or reply takes too long', async () => {
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldClearNativeTimers: true });
    const slow = await Promise.all(['', 'GET /metr', get('/metrics')].map((text) => open(TENANT, text)));
    await probe();
    clock.tick(CONNECTION_MS - 1);
    await probe();
    assert.ok(slow.every(({ closed }) => !closed));
    clock.tick(1);
    assert.deepEqual(await Promise.all(slow.map(({ reply }) => reply)), ['', '', '']);
  });

  it('drops a caller that sends requests ahead, and refuses large headers', async () => {
    assert.equal(await (await open(TENANT, get('/metrics').repeat(1000))).reply, '');
    assert.equal(runs.length, 1);
    for (const size of [16 * 1024, 160 * 1024])
      assert.doesNotMatch(await (await open(TENANT, get(`/healthz?${'x'.repeat(size)}`))).reply, / 200 /);
  });
});

describe('SharedReply', () => {
  afterEach(() => sinon.restore());

  it('holds a caller that asks without pause to a fifth of the time', async () => {
    const clock = sinon.useFakeTimers();
    const run = sinon.spy(() => new Promise((resolve) => setTimeout(resolve, 20)));
    const shared = new SharedReply(run, 4);
    const ask = () => shared.request(() => void ask());
    ask();
    await clock.tickAsync(999);
    assert.equal(run.callCount, 10);
  });
});

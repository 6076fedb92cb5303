import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import fc from 'fast-check';
import { loadNriApi, NriConnection } from '../../shared/hooks/nri/connection.ts';
import { containersOfChunks, RequestDecoder } from '../../shared/hooks/nri/decoder.ts';
import {
  chunkReader,
  decodeFrame,
  decodeMessage,
  encodeFrames,
  encodeMessage,
  REQUEST,
  RESPONSE,
} from '../../shared/hooks/nri/frames.ts';
import { eventually } from '../eventually.ts';
import { useScratch } from '../scratch.ts';
import { damaged, forAll } from './fuzz.ts';

describe('fuzzing an NRI connection', () => {
  const scratch = useScratch();
  const api = loadNriApi();
  const payload = api.plugin.get('Synchronize').requestSerialize({
    pods: [api.messages.pod.serialize({ id: 'p', uid: 'u', name: 'db', namespace: 'shop' })],
    containers: [api.messages.container.serialize({ id: 'c', podId: 'p', name: 'main', state: 2, pid: 7, linux: { cgroupsPath: '/a' } })],
  });
  const call = (stream, bytes) => {
    const request = { service: 'nri.pkg.api.v1alpha1.Plugin', method: 'Synchronize', payload: bytes };
    return encodeFrames(
      1,
      encodeMessage({ stream, type: REQUEST, data: api.envelope.requestSerialize(request) }),
    );
  };
  let server, seen;

  beforeEach(async () => {
    server = createServer().listen(join(scratch.dir(), 'nri.sock'));
    await once(server, 'listening');
    scratch.defer(() => server.close());
  });

  /** Connects a plugin, and gives the runtime's end, the plugin's replies so far, and why it closed. */
  async function connect() {
    seen = [];
    const synchronize = (request) => (seen.push(containersOfChunks([new RequestDecoder(api).chunkOf(request)])), {});
    const plugin = { name: 'fuzz', index: '10' };
    const { closed } = new NriConnection(
      server.address(),
      api,
      plugin,
      new Map([['Synchronize', synchronize]]),
    );
    const [socket] = await once(server, 'connection');
    const [frames, messages, replies] = [chunkReader(decodeFrame), chunkReader(decodeMessage), []];
    socket.on('error', () => {});
    socket.on('data', (chunk) => {
      for (const frame of frames(chunk)) if (frame.channel === 1) replies.push(...messages(frame.payload));
    });
    return { socket, replies, closed };
  }

  it('outlives any bytes on its socket, and closes with a short reason', () =>
    forAll(
      fc.oneof(damaged(Buffer.concat([call(1, payload), call(3, payload)])), fc.uint8Array()),
      async (bytes) => {
        const { socket, replies, closed } = await connect();
        socket.end(bytes);
        assert.match(await closed, /^.{1,1000}$/s);
        socket.destroy();
        assert.ok(replies.every(({ type }) => type === RESPONSE));
      },
    ));

  it('answers a call with a damaged payload, and serves the next one', () =>
    forAll(damaged(payload), async (bytes) => {
      const { socket, replies, closed } = await connect();
      socket.write(Buffer.concat([call(1, bytes), call(3, payload)]));
      await eventually(() => assert.deepEqual(replies.map(({ stream }) => stream).sort(), [1, 3]), {
        intervalMs: 1,
      });
      assert.deepEqual(
        seen.at(-1).map(({ id, pod }) => [id, pod.name]),
        [['c', 'db']],
      );
      socket.destroy();
      await closed;
    }));
});

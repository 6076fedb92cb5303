import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { MAX_BODY_BYTES, MAX_BODY_PIECES } from '../../monitor/extender/exchange.ts';
import { MAX_CONNECTIONS, MAX_HELD_BYTES } from '../../monitor/extender/json-endpoint.ts';
import { MAX_DECODED_BYTES, MAX_DECODED_VALUES, MAX_DEPTH } from '../../monitor/extender/json-reader.ts';
import { MAX_NODES } from '../../monitor/extender/protocol.ts';
import { MAX_VALUE_LENGTH } from '../../shared/gpu/annotations.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import {
  hardContainers,
  hardPod,
  head,
  MIB,
  nested,
  podText,
  post,
  repeated,
  sendAndStall,
  TENANT_ADDRESS,
  uuidList,
  withNames,
  withNodes,
} from '../monitor/extender/hostile-requests.ts';
import { nodeObject, podObject, uuidOf } from '../monitor/objects.ts';
import { useStagedCluster } from './staged-cluster.ts';

const MAX_PEAK_MIB = 256;
const GOOD = JSON.stringify({ Pod: podObject('good', gpu(60, 4)), NodeNames: ['split', 'roomy'] });

describe('the extender, beside a hostile tenant', () => {
  const stage = useStagedCluster();
  let monitor, port, sockets;
  const send = (verb, body) => post(port, verb, body, TENANT_ADDRESS);
  const stall = async (...parts) =>
    sockets[sockets.push(await sendAndStall(port, parts, TENANT_ADDRESS)) - 1];

  /** Gives what `work` does. Until it is done, and once after, a well-behaved pod must get its right answer. */
  async function besideGoodPod(work) {
    let done = false;
    const working = work.finally(() => (done = true));
    for (let last = false; !last;) {
      last = done;
      const { status, body } = await post(port, 'filter', GOOD);
      assert.equal(status, 200, body);
      assert.deepEqual(JSON.parse(body).NodeNames, ['roomy']);
    }
    const peakMib = /^VmHWM:\s+(\d+)/m.exec(readFileSync(`/proc/${monitor.pid}/status`, 'utf8'))[1] / 1024;
    assert.ok(peakMib < MAX_PEAK_MIB, `the monitor has taken ${peakMib} MiB`);
    return working;
  }

  beforeEach(async () => {
    await stage.node('split', [60, 60]);
    await stage.node('roomy', Array(8).fill(0));
    [port, sockets] = [await stage.lab.machine.freePort(), []];
    monitor = await stage.monitor(
      '--extender-listen',
      `127.0.0.1:${port}`,
      '--extender-bind',
      '--leader-elect=false',
    );
  });
  afterEach(() => sockets.forEach((socket) => socket.destroy()));

  it('takes each part of a request at its bound, and refuses it at ten times that', async () => {
    const aNode = (more) => `{"metadata":{"name":"a"},"x":${more}}`;
    const fill = (element) => repeated(element, Math.floor((MAX_BODY_BYTES - 200) / (element.length + 1)));
    /** The bound, the request of some size, and the refusal. */
    const bounds = {
      bytes: [
        MAX_BODY_BYTES,
        (size) => Buffer.alloc(size, ' ').fill(withNames(podText()), 0, withNames(podText()).length),
        /over 16 MiB/,
      ],
      depth: [MAX_DEPTH, (depth) => withNodes(aNode(nested(depth - 4))), /nested over 64 deep/],
      names: [MAX_NODES, (count) => withNames(podText(), repeated('"a"', count)), /over 50000 JSON values/],
      nodes: [MAX_NODES, (count) => withNodes(repeated(aNode(1), count)), /over 20000 nodes/],
      values: [
        MAX_DECODED_VALUES,
        (count) => withNames(podText(`"containers":[${repeated('{"name":""}', count / 2 - 4)}]`)),
        /over 50000 JSON values/,
      ],
      'bytes of the pod': [
        MAX_DECODED_BYTES,
        (size) => withNames(podText(`"x":"${'x'.repeat(size - 100)}"`)),
        /4 MiB|16 MiB/,
      ],
    };
    for (const [what, [bound, requestOf, refusal]] of Object.entries(bounds)) {
      assert.equal((await besideGoodPod(send('filter', requestOf(bound)))).status, 200, what);
      assert.match((await besideGoodPod(send('prioritize', requestOf(10 * bound)))).body, refusal, what);
    }

    const keys = Array.from({ length: MAX_DECODED_VALUES - 10 }, (_, index) => `"${index}":0`).join();
    for (const [verb, body, refusal] of [
      [
        'filter',
        withNames(podText(`"containers":[${repeated(0, MAX_DECODED_VALUES - 10)}]`)),
        /^✖ [^✖]*at pod.spec.containers\[0\]$/,
      ],
      ['filter', withNames(podText('', `"annotations":{${keys}}`)), /^✖ [^✖]*at pod.metadata.annotations/],
      ['filter', withNames(podText(), repeated(0, MAX_NODES)), /^✖ [^✖]*at nodenames\[0\]$/],
      ['filter', withNames(podText(`"containers":[${fill('{}')}]`)), /over 50000 JSON values/],
      ['prioritize', withNodes(fill('{}')), /over 20000 nodes/],
      ['prioritize', '['.repeat(MAX_BODY_BYTES), /nested over 64 deep/],
      ['bind', `{"PodName":[${fill('[]')}]}`, /over 50000 JSON values/],
      ['bind', `{${fill('"a":0')}}`, /at podname/],
      ['bind', `{"x":${nested(20_000)}}`, /nested over 64 deep/],
    ]) {
      const answer = await besideGoodPod(send(verb, body));
      assert.equal(answer.status, 400);
      assert.match(JSON.parse(answer.body).Error, refusal);
    }
  });

  it('stays small when the costliest requests that it takes come one after another', async () => {
    const keys = Array.from({ length: MAX_DECODED_VALUES - 10 }, (_, index) => `"key-${index}":"${index}"`);
    for (const body of [
      withNames(podText(`"containers":[${repeated('{"name":""}', MAX_DECODED_VALUES / 2 - 4)}]`)),
      withNames(podText('', `"annotations":{${keys.join()}}`)),
      withNames(podText(`"x":"€${'x'.repeat(MAX_DECODED_BYTES - 100)}"`)),
      withNodes(repeated(`{"metadata":{"name":"a"},"x":"${'x'.repeat(800)}"}`, MAX_NODES)),
    ]) {
      const fiveTimes = async () => {
        for (let count = 0; count < 5; count++) assert.equal((await send('filter', body)).status, 200);
      };
      await besideGoodPod(fiveTimes());
    }
  });

  it('holds no more for ten times as many requests, slow senders and connections as it has room for', async () => {
    const large = Buffer.from(withNodes(`{"metadata":{"name":"a"},"x":[${repeated('{}', 5 * MIB)}]}`));
    const room = MAX_HELD_BYTES / MAX_BODY_BYTES;
    const many = (count, act) => besideGoodPod(Promise.all(Array.from({ length: count }, act)));
    const statuses = (await many(10 * room, () => send('filter', large))).map(({ status }) => status);
    assert.ok(statuses.includes(429) && statuses.some((status) => status !== 429), `${statuses}`);

    const unfinished = await many(10 * room, () => stall(head(`Content-Length: ${large.length + 1}`), large));
    await eventually(() =>
      assert.ok(unfinished.filter(({ heard }) => !/^HTTP\/1.1 429/.test(heard)).length <= room),
    );
    // A scheduler without nodeCacheCapable, on 5,000 nodes, while those still hold their room.
    const items = Array.from({ length: 5000 }, (_, index) => ({
      ...nodeObject(index ? `n${index}` : 'split'),
      x: 'x'.repeat(2500),
    }));
    const whole = await post(
      port,
      'filter',
      JSON.stringify({ Pod: podObject('good', gpu(60, 4)), Nodes: { items } }),
    );
    assert.deepEqual(JSON.parse(whole.body).Nodes.items, items.slice(1));

    // These never read their replies.
    await many(10 * room, async () => (await stall(head(`Content-Length: ${large.length}`), large)).pause());
    await besideGoodPod(stall(head('Content-Length: 0').repeat(20_000)));
    const dribble = await besideGoodPod(
      stall(head('Transfer-Encoding: chunked'), '1\r\n \r\n'.repeat(10 * MAX_BODY_PIECES)),
    );
    await eventually(() => assert.ok(dribble.destroyed));

    for (let batch = 0; batch < 20; batch++) await many(MAX_CONNECTIONS / 2, () => stall('POST /filter'));
    await eventually(() =>
      assert.ok(
        sockets.filter((socket) => !socket.destroyed && !socket.isPaused()).length <= MAX_CONNECTIONS,
      ),
    );
  });

  it('is not held up by pods that are huge, hard to place or never bound', async () => {
    const annotations = (length) => ({
      'kube-ration.io/gpu-uuid': uuidList(length, [0, 1, 2, 3, 4, 5, 6, 7].map(uuidOf).join()),
    });
    const real = ({ initContainers, containers }, more) =>
      stage.pod({ nodeName: 'roomy', initContainers, containers, ...more });
    const pods = await besideGoodPod(
      Promise.all([
        ...Array.from({ length: 10 }, () =>
          real(hardContainers(16), { annotations: annotations(MAX_VALUE_LENGTH) }),
        ),
        real(hardContainers(16), { annotations: annotations(10 * MAX_VALUE_LENGTH) }),
        real(hardContainers(640)),
      ]),
    );
    await stage.shows(
      monitor,
      'cached_objects',
      { kind: 'pods' },
      (await stage.lab.api('GET', '/api/v1/pods')).items.length,
    );

    const NodeNames = [...Array(4999).fill('roomy'), 'split'];
    const reasons = async (Pod) =>
      JSON.parse((await besideGoodPod(send('filter', JSON.stringify({ Pod, NodeNames })))).body)
        .FailedAndUnresolvableNodes;
    assert.match((await reasons(pods[0])).roomy, /ran out of time/);
    assert.match((await reasons(pods[10])).split, /write at most 16384 characters/);
    assert.match((await reasons(pods[11])).split, /640 GPU containers/);
    const scores = await besideGoodPod(
      send('prioritize', JSON.stringify({ Pod: hardPod('hard', 16), NodeNames })),
    );
    assert.equal(JSON.parse(scores.body).length, 5000);
  });
});

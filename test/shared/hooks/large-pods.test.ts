import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { MAX_MESSAGE_BYTES } from '../../../shared/hooks/nri/frames.ts';
import { SMALL_ENGINE_FLAGS } from '../../../shared/service/small-engine.ts';
import { eventually } from '../../eventually.ts';
import { NriRuntime } from '../../fakes/nri-runtime.ts';
import { Runtime } from '../../fakes/runtime.ts';
import { useScratch } from '../../scratch.ts';
import { POD } from './hooked-node.ts';

/** Less than the environment or the tenfold keys below would take if they were decoded. */
const HEAP_MIB = 32;
/** Half of the sidecar's memory limit. */
const RSS_MIB = 256;
/** As many short keys as the API server's 256 KiB of annotations can hold. */
const MAX_KEYS = 50_000;

/** Labels and annotations in turn, `count` of each, with keys of four letters and no values. */
function encodeKeys(count) {
  const bytes = Buffer.alloc(16 * count, Buffer.from('2a060a0400000000' + '32060a0400000000', 'hex'));
  for (let i = 0; i < 2 * count; i++)
    for (let digit = 0; digit < 4; digit++) bytes[8 * i + 4 + digit] = 64 + ((i >> (6 * digit)) & 63);
  return bytes;
}
const hostile = (more) => ({ metadata: { uid: 'uid-9', name: 'hostile', namespace: 'lab', ...more } });

describe('a plugin with little memory, beside a large pod', function () {
  this.timeout(120_000);
  const scratch = useScratch();

  it('serves the other pod at each bound and at ten times that', async () => {
    const dir = scratch.dir();
    const runtime = await Runtime.listen(join(dir, 'cri.sock'));
    const nri = await NriRuntime.listen(join(dir, 'nri.sock'), runtime);
    const web = runtime.add(POD, 'web');
    const plugin = fork(new URL('capped-plugin.js', import.meta.url), [nri.socketPath, runtime.endpoint], {
      execArgv: [...SMALL_ENGINE_FLAGS, `--max-old-space-size=${HEAP_MIB}`],
    });
    scratch.defer(() => (plugin.kill(), nri.stop(), runtime.stop()));
    const ask = async (question = 'status') => (plugin.send(question), (await once(plugin, 'message'))[0]);
    const connected = () => eventually(() => assert.ok(nri.plugin));

    /** Has the plugin synchronize anew with these containers of the hostile pod, and then serve the other. */
    async function survives(pod, containers, breakConnection = (socket) => socket.destroy()) {
      runtime.containers = new Map([[web.id, web]]);
      for (const [index, details] of containers.entries()) runtime.add(pod, `c${index}`, details);
      const { socket } = nri;
      breakConnection(socket);
      await eventually(() => assert.ok(nri.plugin && nri.socket !== socket));
      const { adjustment } = await nri.event('CreateContainer', web);
      assert.deepEqual(adjustment.env, [{ key: 'POD', value: 'web' }]);
      const status = await ask();
      assert.deepEqual([status.transport, status.containers], ['nri', containers.length + 1]);
    }
    await connected();

    const env = Array(MAX_MESSAGE_BYTES / 64 - 100).fill('V='.padEnd(62, 'x'));
    await survives(hostile(), [{ env }]);
    // Of a larger message, containerd sends only the start.
    const start = Buffer.from('00000001 0000000a 00000000 00000063 01 00'.replaceAll(' ', ''), 'hex');
    start.writeUInt32BE(10 * MAX_MESSAGE_BYTES, 8);
    await survives(hostile(), [], (socket) => socket.write(start));

    for (const count of [MAX_KEYS, 10 * MAX_KEYS])
      await survives(hostile({ encodedMaps: encodeKeys(count) }), [{}]);
    assert.deepEqual((await ask('list')).listed, ['web', 'hostile']);

    for (const count of [500, 5000]) await survives(hostile(), Array(count).fill({}));
    const { peakMib } = await ask();
    assert.ok(peakMib < RSS_MIB, `${peakMib} MiB`);
  });
});

import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { join } from 'node:path';
import sinon from 'sinon';
import { loadDevicePluginApi } from '../../../device-plugin/kubelet/api.ts';
import { PluginServer, PRE_START_MS } from '../../../device-plugin/kubelet/plugin-server.ts';
import { UnixClient } from '../../../shared/grpc/unix-client.ts';
import { useScratch } from '../../scratch.ts';

describe('PluginServer', () => {
  const scratch = useScratch();

  it("admits pods while one's start is stuck, and tells that one why before kubelet gives up", async () => {
    const [api, path] = [loadDevicePluginApi(), join(scratch.dir(), 'plugin.sock')];
    const calls = new EventEmitter();
    const preStart = () => new Promise(() => calls.emit('preStart'));
    const server = await PluginServer.listen(path, api, { allocate: () => ({ envs: { A: 'b' } }), preStart });
    const client = new UnixClient(path, api.devicePlugin);
    scratch.defer(() => (client.close(), server.close()));
    await client.call('GetDevicePluginOptions', {}, 30_000);

    const clock = sinon.useFakeTimers({
      toFake: ['setTimeout', 'clearTimeout'],
      shouldClearNativeTimers: true,
    });
    scratch.defer(() => clock.restore());
    const stuck = client.call('PreStartContainer', { devicesIds: ['0'] }, 30_000);
    await once(calls, 'preStart');
    const { containerResponses } = await client.call('Allocate', { containerRequests: [{}] }, 30_000);
    assert.deepEqual(containerResponses[0].envs, { A: 'b' });
    clock.tick(PRE_START_MS);
    await assert.rejects(stuck, /has not prepared this container in 25 s/);
  });
});

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { loadDevicePluginApi } from '../../../device-plugin/kubelet/api.ts';
import { KubeletCheckpoint } from '../../../device-plugin/kubelet/kubelet-checkpoint.ts';
import { DEFAULT_PROFILE } from '../../../shared/gpu/profile.ts';
import { cdiName } from '../../../device-plugin/cdi/spec.ts';
import { tokenIssuer } from '../../../device-plugin/kubelet/token.ts';
import { useScratch } from '../../scratch.ts';
import { CORE, MEMORY } from '../gpu-pod.ts';

/** Encoded by hand, so that a wrong field number in our .proto cannot agree with itself: 5 { 1: name }. */
const replyWith = (name) =>
  Buffer.from([0x2a, name.length + 2, 0x0a, name.length, ...Buffer.from(name)]).toString('base64');

const entry = (PodUID, ContainerName, ResourceName, DeviceIDs, AllocResp = '') => ({
  PodUID,
  ContainerName,
  ResourceName,
  DeviceIDs,
  AllocResp,
});

describe("kubelet's device checkpoint", () => {
  const scratch = useScratch();
  const token = tokenIssuer()();

  function read(content) {
    const path = join(scratch.dir(), 'kubelet_internal_checkpoint');
    if (content !== undefined) {
      writeFileSync(
        path,
        typeof content === 'string'
          ? content
          : JSON.stringify({ Data: { PodDeviceEntries: content }, Checksum: 1 }),
      );
    }
    return new KubeletCheckpoint(path, DEFAULT_PROFILE.resourceNames, loadDevicePluginApi()).read();
  }

  it("joins a container's two resources and its token, over all NUMA nodes, and skips other resources", async () => {
    const admissions = await read([
      entry('pod', 'main', MEMORY, { '-1': ['memory-4'] }),
      entry('other', 'main', 'example.com/nic', { '-1': ['nic-0'] }, 'not protobuf'),
      entry('pod', 'main', CORE, { 0: ['core-1'], 1: ['core-7'] }, replyWith(cdiName(token))),
    ]);
    const container = { name: 'main', ids: { core: ['core-1', 'core-7'], memory: ['memory-4'] }, token };
    assert.deepEqual([...admissions.values()], [{ uid: 'pod', containers: [container] }]);
  });

  it('tells a missing file from one with no entries', async () => {
    assert.equal(await read(undefined), undefined);
    assert.equal((await read(null)).size, 0);
  });

  it('takes no token that could lead out of a folder', async () => {
    const admissions = await read([
      entry('pod', 'main', CORE, { '-1': ['core-1'] }, replyWith(cdiName('../../x'))),
    ]);
    assert.equal(admissions.get('pod').containers[0].token, undefined);
  });

  it('names the field of a shape that it does not know', async () => {
    await assert.rejects(
      read([entry('pod', 'main', CORE, ['core-1'])]),
      /unknown shape \(Data.PodDeviceEntries.0.DeviceIDs/,
    );
    await assert.rejects(read('{"Data":'), /kubelet_internal_checkpoint has an unknown shape/);
  });
});

describe('allocation tokens', () => {
  it('sort in the order of issue, even when the clock stands still or steps back', () => {
    const times = [1.8e12, 1.8e12, 1.7e12, 1.9e12];
    const issue = tokenIssuer(() => times.shift());
    const tokens = [issue(), issue(), issue(), issue()];
    assert.deepEqual([...new Set(tokens)].sort(), tokens);
  });
});

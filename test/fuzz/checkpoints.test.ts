import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { z } from 'zod';
import { BLKIO_CHECKPOINT_FORMAT } from '../../blkio-sidecar/checkpoint.ts';
import { loadDevicePluginApi } from '../../device-plugin/kubelet/api.ts';
import { KubeletCheckpoint } from '../../device-plugin/kubelet/kubelet-checkpoint.ts';
import { PLACEMENTS_FORMAT } from '../../device-plugin/allocations/placements-format.ts';
import { SpecFolder } from '../../device-plugin/cdi/spec-folder.ts';
import { decodeCheckpoint, encodeCheckpoint } from '../../shared/checkpoint/checkpoint-format.ts';
import { readVerboseInfo } from '../../shared/cri/container.ts';
import { DEFAULT_PROFILE } from '../../shared/gpu/profile.ts';
import { useScratch } from '../scratch.ts';
import { damaged, forAll, reshaped, unlessRefused } from './fuzz.ts';

const TOKEN = 't0000000000000a-0123456789ab';
const json = (value) => JSON.stringify(value) ?? '';
/** A JSON file with the wrong shape, or the wrong bytes. */
const spoilt = (sample) => fc.oneof(reshaped(sample).map(json), damaged(json(sample)));

describe('fuzzing our checkpoints', () => {
  const container = {
    name: 'main',
    role: 'app',
    token: TOKEN,
    gpus: [{ uuid: 'GPU-a', core: 30, memoryBytes: 9 }],
  };
  const memory = { uid: 'u', values: { 'kube-ration.io/write-bps': '1Mi' } };
  const pod = { uid: 'u', owned: [{ volume: 'v', keys: ['write-bps'] }], lastGood: [memory], announced: [] };
  const SAMPLES = [
    [PLACEMENTS_FORMAT, { pods: [{ uid: 'u', namespace: 'n', name: 'p', containers: [container] }] }],
    [BLKIO_CHECKPOINT_FORMAT, { pods: [pod], storageClasses: [memory], claims: [], inherited: [] }],
  ];
  const decode = (format, bytes) =>
    unlessRefused(/^FILE is corrupt: .*left untouched/s, () =>
      decodeCheckpoint(format, Buffer.from(bytes), 'FILE'),
    );

  it('reads back any JSON', () => {
    const format = { kind: 'any', version: 1, schema: z.unknown() };
    return forAll(fc.json({ stringUnit: 'binary' }), async (text) =>
      assert.equal(
        json(await decode(format, encodeCheckpoint(format, JSON.parse(text)))),
        json(JSON.parse(text)),
      ),
    );
  });

  for (const [format, sample] of SAMPLES) {
    it(`never takes a damaged ${format.kind} file for other state`, async () => {
      assert.deepEqual(await decode(format, encodeCheckpoint(format, sample)), sample);
      await forAll(damaged(encodeCheckpoint(format, sample)), async (bytes) =>
        assert.deepEqual((await decode(format, bytes)) ?? sample, sample),
      );
    });

    it(`refuses ${format.kind} state of the wrong shape under a right checksum, or can save it again`, () =>
      forAll(reshaped(sample), async (data) => {
        const state = await decode(format, encodeCheckpoint(format, data));
        if (state) assert.deepEqual(await decode(format, encodeCheckpoint(format, state)), state);
      }));
  }
});

describe('fuzzing what kubelet and the runtime keep', () => {
  const scratch = useScratch();

  it("names the unknown shape of kubelet's checkpoint, or reads only well-formed tokens", async () => {
    const name = `kube-ration.io/gpu=${TOKEN}`;
    const reply = Buffer.from([0x2a, name.length + 2, 0x0a, name.length, ...Buffer.from(name)]);
    const entry = {
      PodUID: 'u',
      ContainerName: 'c',
      ResourceName: DEFAULT_PROFILE.resourceNames.core,
      DeviceIDs: { '-1': ['a'] },
    };
    const withReply = (bytes) => ({
      Data: { PodDeviceEntries: [{ ...entry, AllocResp: bytes.toString('base64') }] },
    });
    const path = join(scratch.dir(), 'checkpoint');
    const checkpoint = new KubeletCheckpoint(path, DEFAULT_PROFILE.resourceNames, loadDevicePluginApi());
    const containersIn = async (content) => {
      writeFileSync(path, content);
      const pods = await unlessRefused(/checkpoint has an unknown shape \(.+\)/s, () => checkpoint.read());
      return [...(pods?.values() ?? [])].flatMap(({ containers }) => containers);
    };

    assert.equal((await containersIn(json(withReply(reply))))[0].token, TOKEN);
    await forAll(
      fc.oneof(spoilt(withReply(reply)), damaged(reply).map(withReply).map(json)),
      async (content) => {
        for (const { token = TOKEN, ids } of await containersIn(content)) {
          assert.match(token, /^t[\da-f]{14}-[\da-f]{12}$/);
          assert.ok(ids.core.every((id) => typeof id === 'string'));
        }
      },
    );
  });

  it('learns from a spoilt CDI spec a sound grant or none', async () => {
    const env = ['UUIDS=GPU-a', 'CORE=30', 'MEMORY_BYTES=9', 'HOLDER=n/p/u/main/app'].map(
      (v) => `RATION_GPU_${v}`,
    );
    const devices = [{ name: TOKEN, containerEdits: { env, deviceNodes: [], mounts: [] } }];
    const spec = { cdiVersion: '0.5.0', kind: 'kube-ration.io/gpu', devices };
    const dir = scratch.dir();
    const grantsIn = async (content) => {
      writeFileSync(join(dir, `kube-ration-${TOKEN}.json`), content);
      const folder = new SpecFolder(dir, dir);
      await folder.scan();
      return folder.recover([], { name: 'any', owns: () => true }).flatMap(({ grants }) => grants);
    };

    assert.deepEqual(await grantsIn(json(spec)), [{ uuid: 'GPU-a', core: 30, memoryBytes: 9 }]);
    await forAll(spoilt(spec), async (content) => {
      for (const { core, memoryBytes } of await grantsIn(content))
        assert.ok(Number.isInteger(core) && core > 0 && core <= 100 && memoryBytes >= 0);
    });
  });

  it("takes from the runtime's verbose status a real pid and a path, or neither", () =>
    forAll(spoilt({ pid: 7, runtimeSpec: { linux: { cgroupsPath: '/a' } } }), (content) => {
      const { pid = 1, cgroupsPath = '/', ...rest } = readVerboseInfo(content.toString());
      assert.ok(Number.isInteger(pid) && pid > 0 && cgroupsPath.length > 0);
      assert.deepEqual(rest, {});
    }));
});

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { BLKIO_CHECKPOINT_FORMAT } from '../../blkio-sidecar/checkpoint.ts';
import { readAnnotations } from '../../blkio-sidecar/policy/annotations.ts';
import { parseIoValue } from '../../blkio-sidecar/policy/io-value.ts';
import { readKubeletCpuPolicy } from '../../device-plugin/cpus/kubelet-policy.ts';
import { parseCpuAnnotations } from '../../device-plugin/cpus/annotations.ts';
import { readElfExports } from '../../device-plugin/cdi/linker/elf-exports.ts';
import { linkLibrary } from '../../device-plugin/cdi/linker/link-library.ts';
import { LIBCUDA } from '../../device-plugin/native/stand-ins.ts';
import { KubeletCheckpoint } from '../../device-plugin/kubelet/kubelet-checkpoint.ts';
import { EMPTY_CACHE, formatCache, parseCache } from '../../device-plugin/cdi/linker/ld-cache.ts';
import { SpecFolder } from '../../device-plugin/cdi/spec-folder.ts';
import { CDI_KIND } from '../../device-plugin/cdi/spec.ts';
import { tokenIssuer } from '../../device-plugin/kubelet/token.ts';
import { expandRuntimePath } from '../../shared/cgroup/cgroup-names.ts';
import { CpuSet } from '../../shared/cgroup/cpuset.ts';
import { readIoLimits } from '../../shared/cgroup/io-throttle.ts';
import { readMounts } from '../../shared/cgroup/mountinfo.ts';
import { pidOfThread } from '../../shared/cgroup/process-cgroup.ts';
import { CheckpointStore } from '../../shared/checkpoint/index.ts';
import { coreLimitOf, strategyOf } from '../../shared/gpu/annotations.ts';
import { DEFAULT_PROFILE } from '../../shared/gpu/profile.ts';
import { decodeMessage } from '../../shared/hooks/nri/frames.ts';
import { KubeClient } from '../../shared/kube/index.ts';
import { readBounded, readBoundedSync } from '../../shared/service/bounded-read.ts';
import { askAgents, serveStatusSocket } from '../../shared/service/status-socket.ts';
import { useScratch, writeTree } from '../scratch.ts';

const UNITS = { KiB: 2 ** 10, MiB: 2 ** 20 };
const MANUAL = readFileSync(new URL('../../docs/soak.md', import.meta.url), 'utf8');

/** The limit in the row of the manual's table that starts with `input`. */
function stated(input) {
  const row = MANUAL.split('\n').find((line) => line.startsWith(`| ${input}`));
  const [, digits, unit] = /^ ([\d,]+) ?(\w*)/.exec(row.split('|')[2]);
  return digits.replaceAll(',', '') * (UNITS[unit] ?? 1);
}

describe('the size limits in the manual', () => {
  const scratch = useScratch();
  /** Makes `name` with `size` zeros, which take no room, and gives `read` its folder. */
  const onFile = (name, read) => (size) => {
    const dir = scratch.dir();
    writeTree(dir, { [name]: '' });
    truncateSync(join(dir, name), size);
    return read(dir, join(dir, name));
  };
  /** A client of a server that answers with `size` bytes and no newline. */
  async function clientOf(size) {
    const server = createServer((_, response) => response.end(Buffer.alloc(size, 'x')));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const cluster = { server: `http://127.0.0.1:${server.address().port}`, 'insecure-skip-tls-verify': true };
    const kubeconfig = join(scratch.dir(), 'kubeconfig');
    const contexts = [{ name: 'a', context: { cluster: 'a' } }];
    writeFileSync(
      kubeconfig,
      JSON.stringify({ clusters: [{ name: 'a', cluster }], contexts, 'current-context': 'a' }),
    );
    const client = new KubeClient({ kubeconfig });
    scratch.defer(() => (client.close(), server.close()));
    return client;
  }
  const OVER = /over the limit of \d+/;

  /** What to do with an input of some size, and how the answer, or the error, shows that it is too large. */
  const CASES = {
    mountinfo: [onFile('self/mountinfo', readMounts), OVER],
    '`/proc/PID/cgroup`': [onFile('5/status', (dir) => pidOfThread(dir, 5)), OVER],
    'A cgroup path': [(size) => expandRuntimePath('/'.padEnd(size, 'a')) ?? 'none', /^"none"$/],
    'A systemd slice': [
      (size) => expandRuntimePath(`${'.slice'.padStart(size, 'a')}:b:c`) ?? 'none',
      /^"none"$/,
    ],
    '`io.max`': [
      (size) => readIoLimits({ read: async () => 'x'.repeat(size) }, { hierarchy: { version: 2 } }),
      OVER,
    ],
    'An IO value': [(size) => parseIoValue('1'.padStart(size, '0'), 'read-bps').fix, /too long/],
    'A GPU annotation': [
      (size) => strategyOf({ 'kube-ration.io/gpu-placement': 'pack'.padEnd(size) }),
      /at most/,
    ],
    'A CPU annotation': [
      (size) => parseCpuAnnotations({ 'kube-ration.io/cpus': '1'.padEnd(size) }),
      /cannot read/,
    ],
    'A list of CPUs': [(size) => CpuSet.parse('1'.padEnd(size)).size, /it has over \d+ characters/],
    "kubelet's `cpu_manager_state`": [onFile('cpu_manager_state', readKubeletCpuPolicy), OVER],
    'Our state files': [
      onFile('state', (_, path) => CheckpointStore.open(path, BLKIO_CHECKPOINT_FORMAT)),
      /corrupt: it is over the limit of \d+ bytes. It was left untouched/,
    ],
    "kubelet's device checkpoint": [onFile('file', (_, path) => new KubeletCheckpoint(path).read()), OVER],
    'A CDI spec': [
      async (size) => {
        const dir = scratch.dir();
        const containerEdits = { env: ['RATION_GPU_UUIDS=GPU-a'], deviceNodes: [], mounts: [] };
        const name = tokenIssuer()();
        const spec = { cdiVersion: '0.5.0', kind: CDI_KIND, devices: [{ name, containerEdits }] };
        writeTree(dir, { [`kube-ration-${name}.json`]: JSON.stringify(spec).padEnd(size) });
        return (await new SpecFolder(dir, dir).scan()).size;
      },
      /^0$/,
    ],
    'A reply of the API server': [async (size) => (await clientOf(size)).request('GET', '/'), OVER],
    'A line of a watch': [async (size) => (await clientOf(size)).stream('/').next(), OVER],
    'A ttrpc message': [
      (size) => {
        const header = Buffer.alloc(10);
        header.writeUInt32BE(size);
        return decodeMessage(header);
      },
      OVER,
    ],
    "An image's linker cache": [(size) => parseCache(Buffer.alloc(size)), /more than \d+ bytes/],
    'Entries in that cache': [
      (count) => {
        const entry = { name: '', path: '', flags: 0, osVersion: 0, hwcap: 0n };
        return parseCache(formatCache({ ...EMPTY_CACHE, entries: Array(count).fill(entry) })).entries.length;
      },
      /more than \d+ entries/,
    ],
    'A symbol table': [
      onFile('libcuda.so', (_, path) => {
        const library = linkLibrary({ machine: 62, functions: [] }, LIBCUDA);
        // sh_size of section 1, which is .dynsym.
        library.writeUInt32LE(statSync(path).size, library.readUInt32LE(40) + 64 + 32);
        writeFileSync(path, library);
        return readElfExports(path);
      }),
      /a table of more than/,
    ],
    "An agent's status": [
      async (size) => {
        const dir = scratch.dir();
        const endpoint = await serveStatusSocket(dir, 'gpu', async () => 'x'.repeat(size - 2));
        return askAgents(dir).finally(() => endpoint.close());
      },
      OVER,
    ],
  };

  for (const [input, [attempt, refusal]] of Object.entries(CASES)) {
    it(`hold to the byte for ${input}`, async () => {
      const answer = (size) =>
        Promise.resolve(size)
          .then(attempt)
          .then(
            (result) => JSON.stringify(result) ?? '',
            (error) => error.message,
          );
      assert.match(await answer(stated(input) + 1), refusal);
      const atTheLimit = await answer(stated(input));
      assert.doesNotMatch(atTheLimit, refusal);
      assert.ok(atTheLimit.length < 5000);
    });
  }

  it('hold for the unknown keys that are reported', () => {
    const keys = (prefix) =>
      Object.fromEntries(Array.from({ length: 5000 }, (_, i) => [`${prefix}${i}`, '1']));
    const { problems } = readAnnotations({ kind: 'PVC', annotations: keys('kube-ration.io/x') }, {});
    assert.equal(problems.length, stated('Unknown keys'));
    assert.equal(
      coreLimitOf(keys('kube-ration.io/gpu-'), DEFAULT_PROFILE).ignored.length,
      stated('Unknown keys'),
    );
    assert.equal(parseCpuAnnotations(keys('kube-ration.io/cpu')).ignored.length, stated('Unknown keys'));
  });

  it('hold for a file that states no size, and nothing waits on a FIFO or reads a device', async () => {
    const fifo = join(scratch.dir(), 'fifo');
    execFileSync('mkfifo', [fifo]);
    for (const read of [readBounded, async (...args) => readBoundedSync(...args)]) {
      for (const path of [fifo, '/dev/zero']) await assert.rejects(read(path, 10), /is not a regular file/);
      if (process.platform !== 'linux') continue;
      await assert.rejects(read('/proc/self/maps', 3000), OVER);
      assert.match(String(await read('/proc/self/maps', 2 ** 24)), /\[stack\]/);
    }
  });
});

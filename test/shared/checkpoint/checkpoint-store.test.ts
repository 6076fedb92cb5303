import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { open as openFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import sinon from 'sinon';
import { z } from 'zod';
import { CheckpointStore } from '../../../shared/checkpoint/index.ts';
import { useScratch } from '../../scratch.ts';

const V1 = { kind: 'counter', version: 1, schema: z.object({ n: z.number() }), fresh: () => ({ n: 0 }) };
const V3 = {
  kind: 'counter',
  version: 3,
  schema: z.object({ counts: z.array(z.number()) }),
  fresh: () => ({ counts: [] }),
  migrations: { 1: ({ n }) => ({ count: n }), 2: ({ count }) => ({ counts: [count] }) },
};

describe('CheckpointStore', () => {
  const scratch = useScratch();
  const newPath = () => join(scratch.dir(), 'state', 'counter.state');
  async function open(path, format = V1, wait) {
    const store = await CheckpointStore.open(path, format, wait);
    scratch.defer(() => store.close());
    return store;
  }
  async function saved(value, format = V1) {
    const store = await open(newPath(), format);
    await store.update(() => value);
    await store.close();
    return store.path;
  }

  for (const [what, damage] of [
    ['deleted', (path) => rmSync(path)],
    ['emptied', (path) => writeFileSync(path, '')],
    ['deleted with its folder', (path) => rmSync(dirname(path), { recursive: true })],
  ]) {
    it(`repairs a file that was ${what}, and still keeps other writers out`, async () => {
      const store = await open(await saved({ n: 7 }));
      const bytes = readFileSync(store.path);
      assert.equal(await store.repair(), false);
      damage(store.path);
      assert.deepEqual([await store.repair(), await store.repair()], [true, false]);
      assert.deepEqual(readFileSync(store.path), bytes);
      await assert.rejects(open(store.path), { code: 'locked' });
    });
  }

  it('writes nothing over the state of a writer that has taken its deleted lock', async () => {
    const first = await open(await saved({ n: 7 }));
    rmSync(dirname(first.path), { recursive: true });
    const second = await open(first.path);
    await second.update(() => ({ n: 1 }));
    const bytes = readFileSync(first.path);
    await assert.rejects(first.repair(), { code: 'locked' });
    await assert.rejects(
      first.update(() => ({ n: 8 })),
      { code: 'locked' },
    );
    assert.deepEqual(readFileSync(first.path), bytes);
  });

  it('starts fresh from a missing or an empty file', async () => {
    const missing = await open(newPath());
    assert.deepEqual([missing.value, existsSync(missing.path)], [{ n: 0 }, false]);
    await missing.close();
    writeFileSync(missing.path, '');
    assert.deepEqual((await open(missing.path)).value, { n: 0 });
  });

  it('writes the documented format, readable by its owner only', async () => {
    const path = await saved({ n: 7 });
    assert.equal(
      readFileSync(path, 'utf8'),
      '{"sha256":"ea36b4d08879d3951a74224084f5c12cc7a27a815c5d39b883342ab7dbfe3522"}\n{"kind":"counter","version":1,"data":{"n":7}}\n',
    );
    assert.equal(statSync(path).mode & 0o777, 0o600);
  });

  it('applies updates made at once one after another', async () => {
    const store = await open(newPath());
    await Promise.all(Array.from({ length: 20 }, () => store.update(({ n }) => ({ n: n + 1 }))));
    await store.close();
    assert.deepEqual((await open(store.path)).value, { n: 20 });
  });

  it('syncs the file and its folder once for a decision, and not at all for no change', async () => {
    const store = await open(newPath());
    const handle = await openFile(`${store.path}.lock`);
    await handle.close();
    const sync = sinon.spy(Object.getPrototypeOf(handle), 'sync');
    scratch.defer(() => sync.restore());
    await store.update(() => ({ n: 1 }));
    await store.update(() => ({ n: 1 }));
    assert.equal(sync.callCount, 2);
  });

  it('refuses a file with any byte changed or cut off, and leaves it untouched', async () => {
    const path = await saved({ n: 7 });
    const good = readFileSync(path);
    for (let at = 0; at < good.length; at++) {
      const flipped = Buffer.from(good);
      flipped[at] ^= 1;
      for (const bytes of at === 0 ? [flipped] : [flipped, good.subarray(0, at)]) {
        writeFileSync(path, bytes);
        await assert.rejects(open(path), { code: 'corrupt', message: /left untouched.*move it away/ });
        assert.deepEqual(readFileSync(path), bytes);
      }
    }
  });

  it('refuses a newer version or another kind of state, and leaves the file untouched', async () => {
    const path = await saved({ counts: [1] }, V3);
    const bytes = readFileSync(path);
    await assert.rejects(open(path), { code: 'newer', message: /version 3.*up to 1.*Run the newer release/ });
    await assert.rejects(open(path, { ...V3, kind: 'other' }), /holds "counter" state/);
    assert.deepEqual(readFileSync(path), bytes);
  });

  it('migrates step by step, and rewrites the file only at the next decision', async () => {
    const path = await saved({ n: 7 });
    await assert.rejects(
      open(path, { ...V3, migrations: { 2: V3.migrations[2] } }),
      /no migration from version 1/,
    );
    const store = await open(path, V3);
    assert.deepEqual(store.value, { counts: [7] });
    assert.match(readFileSync(path, 'utf8'), /"version":1/);
    await store.update(({ counts }) => ({ counts: [...counts, 8] }));
    assert.match(readFileSync(path, 'utf8'), /"version":3,"data":\{"counts":\[7,8\]/);
  });

  it('keeps the old state when a write fails or the new one could not be read back', async () => {
    const store = await open(await saved({ n: 7 }));
    const blocker = join(dirname(store.path), '.counter.state.tmp');
    mkdirSync(blocker);
    await assert.rejects(
      store.update(() => ({ n: 8 })),
      /cannot save/,
    );
    rmdirSync(blocker);
    await assert.rejects(
      store.update(() => ({ n: NaN })),
      { code: 'invalid' },
    );
    assert.deepEqual(await store.update(({ n }) => ({ n: n + 2 })), { n: 9 });
  });

  it('lets a second writer wait, and shows it what the first wrote meanwhile', async () => {
    const first = await open(newPath());
    await assert.rejects(open(first.path), { code: 'locked' });
    const abort = new AbortController();
    await assert.rejects(open(first.path, V1, { signal: abort.signal, onWait: () => abort.abort() }), {
      name: 'AbortError',
    });

    const second = open(first.path, V1, { signal: new AbortController().signal });
    await first.update(() => ({ n: 5 }));
    await first.close();
    assert.deepEqual((await second).value, { n: 5 });
    await assert.rejects(
      first.update(() => ({ n: 6 })),
      /is closed/,
    );
  });

  it('survives SIGKILL of a busy writer with all that it had confirmed, and frees its lock', async () => {
    const path = newPath();
    const script = `
      import { z } from 'zod';
      import { CheckpointStore } from 'kube-ration/checkpoint';
      const format = { kind: 'counter', version: 1, schema: z.any(), fresh: () => ({ n: 0 }) };
      const store = await CheckpointStore.open(process.argv[1], format);
      for (;;) console.log((await store.update(({ n }) => ({ n: n + 1, padding: 'x'.repeat(1e6) }))).n);`;
    for (let round = 0; round < 3; round++) {
      const writer = spawn(process.execPath, ['--input-type=module', '-e', script, path], {
        stdio: ['ignore', 'pipe', 'inherit'],
      });
      scratch.defer(() => writer.kill('SIGKILL'));
      let output = '';
      await once(
        writer.stdout.on('data', (text) => (output += text)),
        'data',
      );
      await assert.rejects(open(path), { code: 'locked' });
      writer.kill('SIGKILL');
      await once(writer, 'close');
      const store = await open(path);
      assert.ok(store.value.n >= Number(output.trim().split('\n').at(-1)));
      await store.close();
    }
  });
});

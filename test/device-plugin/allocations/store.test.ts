import assert from 'node:assert/strict';
import { mkdirSync, rmdirSync } from 'node:fs';
import { join } from 'node:path';
import { AllocationStore } from '../../../device-plugin/allocations/store.ts';
import { useScratch } from '../../scratch.ts';
import { allocation } from '../allocation.ts';

const grants = [{ uuid: 'GPU-a', core: 30, memoryBytes: 2 ** 30 }];

describe('the allocation store', () => {
  const scratch = useScratch();
  async function open(dir) {
    const wait = { signal: new AbortController().signal };
    const store = await AllocationStore.open(join(dir, 'state.json'), wait, console, async () => undefined);
    scratch.defer(() => store.close());
    return store;
  }

  it("saves a pod's allocations together, with their sources and all their consumers", async () => {
    const dir = scratch.dir();
    const shared = allocation('b', grants, { source: 'another' });
    shared.consumers.push(...allocation('a', grants, { container: 'other' }).consumers);
    const all = [
      allocation('a', grants, { container: 'init', role: 'init' }),
      allocation('a', grants),
      shared,
    ];
    const store = await open(dir);
    store.assume(all);
    assert.deepEqual(store.saved, []);
    await store.save('a-init');
    await store.close();
    assert.deepEqual(
      (await open(dir)).saved,
      all.map((each) => ({ ...each, coreLimit: undefined })),
    );
  });

  it('fails only new allocations while it cannot write, and follows the core limit of the others', async () => {
    const dir = scratch.dir();
    const store = await open(dir);
    store.assume([allocation('old', grants)]);
    await store.saveAll();

    const obstacle = join(dir, '.state.json.tmp');
    mkdirSync(obstacle);
    const edited = allocation('old', grants, { coreLimit: 70 });
    store.assume([edited, allocation('new', grants)]);
    await store.save('old-main');
    await assert.rejects(store.save('new-main'), /cannot save/);
    assert.deepEqual(store.saved, [edited]);

    rmdirSync(obstacle);
    await store.save('new-main');
    assert.equal(store.saved.length, 2);
  });
});

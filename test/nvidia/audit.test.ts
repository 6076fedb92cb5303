import assert from 'node:assert/strict';
import { audit, familyOf } from './audit.ts';
import { DRIVERS, exportsOf, namedIn, wrappedIn } from './drivers.ts';
import { HARMLESS } from './harmless.ts';
import { MEMORY_EXCUSES } from './memory-excuses.ts';
import { NEWER_THAN_THE_DRIVERS, WORK_EXCUSES } from './work-excuses.ts';

const CLEAN = { unclassified: [], stale: [], listedTwice: [], unexplained: [] };

describe("the real drivers' exports", () => {
  let facts;
  const auditWith = (changes) => audit({ ...facts, ...changes });
  const without = (list, name) => list.filter((each) => each !== name);

  before(async () => {
    const exported = new Set();
    for (const driver of DRIVERS) {
      const { installation } = await driver.install();
      for (const name of await exportsOf(installation.libraries.get('libcuda.so.1'))) exported.add(name);
    }
    facts = {
      exported: [...exported],
      wrapped: await wrappedIn('libcuda.so.1'),
      excuses: [...MEMORY_EXCUSES, ...WORK_EXCUSES],
      harmless: HARMLESS,
    };
  });

  it('are each wrapped, excused with a reason, or known to take no memory and start no work or capture', () => {
    assert.deepEqual(audit(facts), CLEAN);
  });

  // The stand-in withdraws what a driver lacks, so a misspelt wrapper would not be noticed otherwise.
  it('include every function that the stand-in wraps or calls', () => {
    const isKnown = (name) =>
      facts.exported.includes(name) || NEWER_THAN_THE_DRIVERS.includes(familyOf(name));
    const named = namedIn('libcuda.so.1', 'cu');
    assert.ok(named.includes('cuMemPoolGetAttribute'));
    assert.deepEqual(
      [...facts.wrapped, ...named].filter((name) => !isKnown(name)),
      [],
    );
    assert.deepEqual(
      facts.exported.filter((name) => NEWER_THAN_THE_DRIVERS.includes(familyOf(name))),
      [],
    );
  });

  describe('would fail that audit', () => {
    it('with a new function, whatever its name', () => {
      for (const name of [
        'cuFrobnicate',
        'cuDeviceGetScratch',
        'cuMemcpyHtoDTwice',
        'cuStreamQuery_next',
        'nvTake',
      ])
        assert.deepEqual(auditWith({ exported: [...facts.exported, name] }), {
          ...CLEAN,
          unclassified: [name],
        });
    });

    it('with a new version or variant of a wrapped function', () => {
      for (const name of ['cuMemAlloc_v9', 'cuMemAlloc_v2_ptds', 'cuLaunchKernel_v9_ptsz'])
        assert.deepEqual(auditWith({ exported: [...facts.exported, name] }), {
          ...CLEAN,
          unclassified: [name],
        });
    });

    it('if a wrapper were dropped', () => {
      for (const name of ['cuMemCreate', 'cuMemAlloc', 'cuLaunchKernel_ptsz', 'cuStreamBeginCapture_v2'])
        assert.deepEqual(auditWith({ wrapped: without(facts.wrapped, name) }), {
          ...CLEAN,
          unclassified: [name],
        });
    });

    it('with an excuse for what is wrapped, or for what no driver has', () => {
      const stale = ['cuMemCreate', 'cuFrobnicate'];
      const excuses = [...facts.excuses, { reason: 'It was so once.', names: stale }];
      assert.deepEqual(auditWith({ excuses }), { ...CLEAN, stale });
    });

    it('with an excuse that gives no reason, or for what is called harmless', () => {
      const names = ['cuDeviceGetName'];
      const excuses = [...facts.excuses, { reason: '', names }];
      assert.deepEqual(auditWith({ excuses }), { ...CLEAN, listedTwice: names, unexplained: names });
    });
  });
});

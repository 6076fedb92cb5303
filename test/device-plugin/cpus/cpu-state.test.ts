import assert from 'node:assert/strict';
import { CpuState } from '../../../device-plugin/cpus/cpu-state.ts';
import { CpuSet } from '../../../shared/cgroup/index.ts';

const set = CpuSet.parse;

describe('the CPU state', () => {
  it('moves CPUs between the default set and pins on set, delete and clear', () => {
    const pin = (podUid, container, cpus) => ({ podUid, container, cpus: set(cpus) });
    const state = new CpuState('exclusive', set('0-7'))
      .set(pin('a', 'x', '1'))
      .set(pin('a', 'y', '2'))
      .set(pin('b', 'x', '3'));
    assert.equal(String(state.get('b', 'x').cpus), '3');
    const changed = [
      state,
      state.set(pin('b', 'x', '4')),
      state.delete('a', 'x'),
      state.delete('a'),
      state.clear(),
    ];
    assert.deepEqual(
      changed.map(({ defaultCpus }) => String(defaultCpus)),
      ['0,4-7', '0,3,5-7', '0-1,4-7', '0-2,4-7', '0-7'],
    );
    assert.equal(state.set(pin('c', 'x', '2-4')).conflict, 'pod c and pod a both have CPU 2');
  });
});

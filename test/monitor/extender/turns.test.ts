import assert from 'node:assert/strict';
import { Turns } from '../../../monitor/extender/turns.ts';

describe("requests' turns", () => {
  it("go round the callers, each one's smallest first, and leave out a request that is dropped", async () => {
    const turns = new Turns();
    const [order, dropped] = [[], new AbortController()];
    const wait = (caller, size, { signal } = new AbortController()) =>
      turns.wait(caller, size, signal).then(() => order.push(`${caller} ${size}`));
    const all = [
      wait('tenant', 3),
      wait('tenant', 9, dropped),
      wait('tenant', 1),
      wait('tenant', 2),
      wait('scheduler', 8),
    ];
    dropped.abort();
    await Promise.all(all);
    assert.deepEqual(order, ['tenant 9', 'tenant 1', 'scheduler 8', 'tenant 2', 'tenant 3']);
  });
});

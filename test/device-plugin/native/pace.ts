import assert from 'node:assert/strict';

export const CORE = 10;
/** GPU time, which takes 480 ms at that core. */
export const WORK_MS = 48;
/** What a tenant may run ahead of its share: its credit, and a debt that it has yet to pay. */
const CREDIT_MS = 18;
/** A pacer that polls can miss this part of so little work. turns.test.ts asserts exact shares. */
const MISSED = 0.25;

/** Asserts that the work was held up. A busy machine only makes it take longer. */
export function assertPaced(elapsedMs, workMs = WORK_MS) {
  const least = ((workMs - CREDIT_MS) * (1 - MISSED) * 100) / CORE;
  assert.ok(elapsedMs >= least, `${workMs} ms of work at ${CORE}% took only ${Math.round(elapsedMs)} ms`);
}

import assert from 'node:assert/strict';

export const CORE = 10;
/** GPU time. */
export const WORK_MS = 200;
/** What the fake GPU takes to switch between processes. */
export const SWITCH_MS = 0.179;
/** A container that has been idle has the credit that it earns in this time. */
const CREDIT_WINDOW_MS = 100;
/** It covers the debt that is unpaid at the end, and the error of polling. */
const TOLERANCE = 0.05;

/** Asserts a span of simulated time from both sides. */
export function assertTook(elapsedMs, expectedMs) {
  const message = `it took ${Math.round(elapsedMs)} ms, and not ${Math.round(expectedMs)}`;
  assert.ok(Math.abs(elapsedMs - expectedMs) <= expectedMs * TOLERANCE, message);
}

/** Asserts that `workMs` of work, begun with full credit, got `core` percent of the simulated time. */
export const assertPaced = (elapsedMs, core = CORE, workMs = WORK_MS) =>
  assertTook(elapsedMs, (workMs * 100) / core - CREDIT_WINDOW_MS);

/** Asserts that a probe is paced, once it has paid its debts. */
export async function assertStillPaced(probe, core = CORE) {
  await probe.do('sleep 1000');
  assertPaced(await probe.time(`work null ${WORK_MS} 1`), core);
}

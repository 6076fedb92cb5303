import type { LimitState } from '../../shared/service/limit-state.js';

/** The state of a limit, and why. Where a field of this type is optional, its absence means that nothing is wrong. */
export interface Condition {
  state: LimitState;
  /** One word, for metrics and Events. */
  reason: string;
  message: string;
}

export const pending = (reason: string, message: string): Condition => ({
  state: 'pending',
  reason,
  message,
});

export const unsupported = (reason: string, message: string): Condition => ({
  state: 'unsupported',
  reason,
  message,
});

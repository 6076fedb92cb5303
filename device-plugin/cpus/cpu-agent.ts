import type { CpuStatus } from '../model/cpu-status.js';
import type { Pin } from './cpu-state.js';

/** The running CPU policy, as the rest of the GPU agent sees it. */
export interface CpuAgent {
  /** As saved. Empty while the policy is off. */
  readonly pins: readonly Pin[];
  /** `change` is emitted after a new CPU state was saved. */
  on(event: 'change', listener: () => void): void;
  /**
   * Resolves when the GPU containers of these pods may start. Otherwise it rejects with the reason. A source of
   * allocations calls it once the pods have their GPUs.
   */
  admit(podUids: readonly string[]): Promise<void>;
  status(): CpuStatus;
}

/** Why a volume's limits are not in the kernel. */
export interface Obstacle {
  state: 'pending' | 'unsupported';
  /** One word, for metrics and Events. */
  reason: string;
  message: string;
}

export const pending = (reason: string, message: string): Obstacle => ({ state: 'pending', reason, message });

export const unsupported = (reason: string, message: string): Obstacle => ({
  state: 'unsupported',
  reason,
  message,
});

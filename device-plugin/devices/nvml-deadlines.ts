/** Gives each GPU its own time to answer, so that one that hangs does not cost the answers of the others. */
export class Deadlines<Key> {
  /** GPUs with a call that is overdue. They get no other, since each would take one more thread. */
  readonly #stuck = new Set<Key>();

  /** Gives what `ask` gives, or undefined if the GPU is stuck. */
  async within<T>(gpu: Key, perGpuTimeoutMs: number, ask: () => Promise<T>): Promise<T | undefined> {
    if (this.#stuck.has(gpu)) return undefined;
    let timer: NodeJS.Timeout | undefined;
    const overdue = new Promise<undefined>((resolve) => {
      timer = setTimeout(() => {
        this.#stuck.add(gpu);
        resolve(undefined);
      }, perGpuTimeoutMs);
    });
    const answer = ask().finally(() => {
      clearTimeout(timer);
      this.#stuck.delete(gpu);
    });
    return Promise.race([answer, overdue]);
  }
}

export const STUCK_REASON = 'it does not answer NVML';

import { Gauge, type Registry } from 'prom-client';
import type { KubeEvent } from '../../shared/kube/index.js';

/** Takes the outcome of each try: why it failed, or `undefined`. */
export type WriteListener = (problem: string | undefined) => void;

/** Shows failed writes to the state folder, which may concern no pod, in a metric and in an Event on the node. */
export class WriteFailures {
  readonly #failing: Gauge;
  readonly #recordNodeEvent: (event: KubeEvent) => void;

  constructor(registry: Registry, recordNodeEvent: (event: KubeEvent) => void) {
    this.#recordNodeEvent = recordNodeEvent;
    this.#failing = new Gauge({
      name: 'ration_gpu_state_write_failing',
      help: 'Whether the last write of a file in the state folder failed.',
      labelNames: ['file'],
      registers: [registry],
    });
  }

  listenerFor(file: string): WriteListener {
    let wasFailing = false;
    return (problem) => {
      if (problem !== undefined && !wasFailing)
        this.#recordNodeEvent({ type: 'Warning', reason: 'GpuStateWriteFailed', message: problem });
      wasFailing = problem !== undefined;
      this.#failing.set({ file }, Number(wasFailing));
    };
  }
}

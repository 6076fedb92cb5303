import { EventEmitter } from 'node:events';
import * as z from 'zod';
import { featureOfKey } from '../../shared/annotation-keys.js';
import { type KubeClient, Watch } from '../../shared/kube/index.js';
import { nodeSchema } from '../../shared/report/node.js';
import { type Logger, messageOf } from '../../shared/service/index.js';

/** Restarting containers wait for the first list, and must not wait on an API server that hangs. */
const FIRST_LIST_MS = 3000;

const gpuAnnotations = z
  .object({ metadata: z.object({ annotations: z.record(z.string(), z.string()).default({}) }) })
  .transform(({ metadata: { annotations } }) => ({
    annotations: Object.fromEntries(
      Object.entries(annotations).filter(([key]) => featureOfKey(key) === 'gpu'),
    ),
  }));
const ownNode = z.intersection(nodeSchema, gpuAnnotations);
/** Of its annotations, only those about GPUs are kept. */
export type OwnNode = z.infer<typeof ownNode>;

/** What the API server says of this node. `change` is emitted when `node` or `problem` has changed. */
export class NodeCache extends EventEmitter<{ change: [] }> {
  readonly #watch: Watch<OwnNode>;
  #problem: string | undefined;
  /** Resolves once the first list has come, failed or taken too long. */
  readonly tried = new Promise<void>((resolve) => {
    const timer = setTimeout(resolve, FIRST_LIST_MS).unref();
    this.once('change', () => {
      clearTimeout(timer);
      resolve();
    });
  });

  constructor(client: KubeClient, nodeName: string, log: Logger) {
    super();
    const update = (problem?: string): void => {
      this.#problem = problem;
      this.emit('change');
    };
    this.#watch = new Watch({
      ...{ client, log, path: '/api/v1/nodes', fieldSelector: `metadata.name=${nodeName}` },
      schema: ownNode,
      onChange: () => update(),
      onSync: update,
      onProblem: (error) => {
        log.warn({ reason: messageOf(error) }, 'cannot watch the Node; its last known annotations hold');
        update(messageOf(error));
      },
    });
  }

  get node(): OwnNode | undefined {
    return this.#watch.values()[0];
  }

  /** Why `node` may be stale. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** Cuts a back-off short. Call it on a sign that the API server is back. */
  retry(): void {
    if (this.#problem !== undefined) this.#watch.refresh();
  }

  run(signal: AbortSignal): Promise<void> {
    return this.#watch.run(signal);
  }
}

import { lazy } from '../../service/lazy.js';
import { RationError } from '../../service/ration-error.js';
import type { ContainerChange } from '../lifecycle/change.js';
import { DEFAULT_BUDGET_MS, type Lifecycle } from '../lifecycle/lifecycle.js';
import type { HookContainer } from '../lifecycle/controller.js';
import type { Handlers } from './connection.js';
import { type Chunk, configureRequest, containersOfChunks, numberedEvent, type RequestDecoder } from './decoder.js';
import { toAdjustment, toUpdate } from './replies.js';

/** NRI's numbers for the events in use. */
const EVENTS = {
  CreateContainer: 4,
  StartContainer: 6,
  PostStartContainer: 7,
  PostUpdateContainer: 9,
  StopContainer: 10,
  RemoveContainer: 11,
};
/** Pods and containers together. A full node has a few hundred. */
const MAX_SYNCHRONIZED = 100_000;

/** The methods that the runtime calls on one connection. */
export function pluginHandlers(lifecycle: Lifecycle, decoder: RequestDecoder, onSynchronized: () => void): Handlers {
  const containerOfEvent = (event: unknown, state: HookContainer['state']): HookContainer =>
    decoder.containerOf(event, state, lifecycle.containers.values());
  const withUpdates = async (hooks: () => Promise<void>): Promise<{ updates: object[] }> => ({
    updates: (await lifecycle.outbox.collect(hooks)).map(toUpdate),
  });
  const plain = (hooks: (event: unknown) => Promise<void>) => (event: unknown) =>
    hooks(event).then(() => ({}));
  const stop = (event: unknown): Promise<void> => lifecycle.stopped(containerOfEvent(event, 'stopped').id);
  let chunks: Chunk[] = [];
  let count = 0;

  const handlers: Handlers = new Map(
    Object.entries<(request: unknown) => object | Promise<object>>({
      Configure(request) {
        const { runtimeName, runtimeVersion, nriVersion, requestTimeoutMs } = configureRequest.parse(request);
        lifecycle.runtime = { name: runtimeName, version: runtimeVersion, nriVersion };
        lifecycle.budgetMs = requestTimeoutMs > 0 ? requestTimeoutMs * 0.75 : DEFAULT_BUDGET_MS;
        return { events: eventMask(lifecycle) };
      },
      async Synchronize(request) {
        const chunk = decoder.chunkOf(request);
        count += 1 + chunk.pods.length + chunk.containers.length;
        if (count > MAX_SYNCHRONIZED)
          throw new RationError('invalid', `more than ${MAX_SYNCHRONIZED} pods and containers`);
        chunks.push(chunk);
        if (chunk.more) return { more: true };
        const containers = containersOfChunks(chunks);
        [chunks, count] = [[], 0];
        const reply = await withUpdates(() => lifecycle.synchronize(containers));
        onSynchronized();
        return reply;
      },
      async CreateContainer(event) {
        let change: ContainerChange = {};
        const reply = await withUpdates(async () => {
          const specOf = lazy(() => decoder.specOf(event));
          change = await lifecycle.create(containerOfEvent(event, 'created'), specOf);
        });
        return { ...reply, adjustment: toAdjustment(change) };
      },
      StartContainer: plain((event) => lifecycle.start(containerOfEvent(event, 'created'))),
      PostStartContainer: plain((event) => lifecycle.started(containerOfEvent(event, 'running'))),
      PostUpdateContainer: plain((event) => lifecycle.updated(containerOfEvent(event, 'running'))),
      StopContainer: (event) => withUpdates(() => stop(event)),
      RemoveContainer: plain(stop),
      StateChange(request) {
        const { event } = numberedEvent.parse(request);
        const [method = ''] = Object.entries(EVENTS).find(([, number]) => number === event) ?? [];
        return handlers.get(method)?.(request) ?? {};
      },
      Shutdown: () => ({}),
    }),
  );
  return handlers;
}

/** Each event costs the node a round trip, so those that only a controller needs are asked for only then. */
function eventMask({ controllers }: Lifecycle): number {
  const { StartContainer, PostUpdateContainer, ...always } = EVENTS;
  return [
    ...Object.values(always),
    ...(controllers.some(({ preStart }) => preStart) ? [StartContainer] : []),
    ...(controllers.some(({ postUpdate }) => postUpdate) ? [PostUpdateContainer] : []),
  ].reduce((mask, event) => mask | (1 << (event - 1)), 0);
}

import { once } from 'node:events';
import { collectDefaultMetrics } from 'prom-client';
import { RationError } from './ration-error.js';
import { Service, type ServiceOptions } from './service.js';

const STOP_DEADLINE_MS = 10_000;

/** Runs an agent as this process's job: resolves once SIGTERM or SIGINT has stopped it, and rejects if it fails. */
export async function runAgentProcess(
  options: ServiceOptions,
  start: (service: Service) => Promise<unknown>,
): Promise<void> {
  const service = await Service.listen(options);
  // The event loop monitor wakes the process at this interval; its default of 10 ms shows as idle CPU.
  collectDefaultMetrics({ register: service.registry, eventLoopMonitoringPrecision: 1000 });
  const interrupted = once(service.signal, 'abort');
  const limitStop = (): void => {
    setTimeout(() => {
      service.log.error('the stop is stuck; exiting');
      process.exit(1);
    }, STOP_DEADLINE_MS).unref();
  };
  const hasFailed = (): boolean => service.signal.reason instanceof RationError;
  service.signal.addEventListener('abort', () => {
    if (hasFailed()) limitStop();
  });
  const onSignal = (signal: string): void => {
    service.log.info({ signal }, 'stopping; limits stay in place');
    service.interrupt();
    limitStop();
  };
  process.once('SIGTERM', onSignal).once('SIGINT', onSignal);

  try {
    await service.launch(start);
    service.log.info({ port: service.port }, 'started');
    await interrupted;
  } catch (error) {
    if (error !== service.signal.reason) throw error;
  } finally {
    await service.stop();
    process.off('SIGTERM', onSignal).off('SIGINT', onSignal);
  }
  if (hasFailed()) service.signal.throwIfAborted();
}

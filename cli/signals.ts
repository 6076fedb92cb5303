import { RationError } from '../shared/service/ration-error.js';

/** The first signal leaves time to clean up. A second of its kind ends the process at once. */
export function abortOnSignals(): AbortSignal {
  const abort = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.once(name, () => abort.abort(new RationError('unavailable', `stopped by ${name}`)));
  }
  return abort.signal;
}

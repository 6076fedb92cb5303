import * as z from 'zod';
import { RationError } from '../service/ration-error.js';

/** A longer wait is a proxy's mistake, such as a wrong clock, which must not stop an agent for good. */
const MAX_RETRY_AFTER_MS = 3_600_000;

/** The API server answered with an error status. */
export class KubeApiError extends RationError {
  override readonly name = 'KubeApiError';

  constructor(
    readonly status: number,
    message: string,
    /** How long the server asks to be left alone, up to an hour. 0 if it does not. */
    readonly retryAfterMs = 0,
  ) {
    super(status === 404 ? 'not-found' : 'unavailable', message);
  }
}

const statusSchema = z.object({
  code: z.number(),
  message: z.string().default(''),
  details: z.object({ retryAfterSeconds: z.number().optional() }).nullish(),
});

/** The error for a reply to the request `what`. `retryAfter` is the header: seconds, or a date. */
export function replyError(what: string, status: number, body: string, retryAfter = ''): KubeApiError {
  const { message, details } = statusIn(body) ?? { message: body.trim().slice(0, 200) };
  const headerMs = /^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - Date.now();
  return apiError(what, status, message, headerMs || (details?.retryAfterSeconds ?? 0) * 1000);
}

/** The error for the Status in a watch's ERROR event. */
export function eventError(what: string, object: unknown): KubeApiError {
  const { code, message, details } = statusSchema.parse(object);
  return apiError(what, code, message, (details?.retryAfterSeconds ?? 0) * 1000);
}

export function retryAfterOf(error: unknown): number {
  return error instanceof KubeApiError ? error.retryAfterMs : 0;
}

function apiError(what: string, status: number, message: string, askedMs: number): KubeApiError {
  const waitMs = (status === 429 || status >= 500) && askedMs > 0 ? Math.min(askedMs, MAX_RETRY_AFTER_MS) : 0;
  return new KubeApiError(status, `${what}: HTTP ${status}: ${message}`, waitMs);
}

function statusIn(body: string): Omit<z.infer<typeof statusSchema>, 'code'> | undefined {
  try {
    return statusSchema.parse(JSON.parse(body));
  } catch {
    return undefined;
  }
}

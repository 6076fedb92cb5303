import type { IncomingMessage, ServerResponse } from 'node:http';
import type { MemoryHold, RequestMemory } from './request-memory.js';

export const MAX_BODY_BYTES = 16 * 2 ** 20;
/** Each piece costs a call and a Buffer. The largest body comes in fewer even if each is one small TCP segment. */
export const MAX_BODY_PIECES = 50_000;
/** About what a request takes besides its body: its objects, and up to 16 KiB of headers. */
const OVERHEAD_BYTES = 32 * 2 ** 10;
const EMPTY: Buffer = Buffer.alloc(0);
/** Without a reason, each abort would build an error and its stack. */
const OVER = new Error('the request is over');

export interface Call {
  /** Empty once `signal` has aborted. A route that waits must not keep it, since it then counts against no limit. */
  readonly body: Buffer;
  /** The address that it came from. */
  readonly caller: string;
  /** Aborts once there is a reply, or the caller has gone. */
  readonly signal: AbortSignal;
}

export interface JsonReply {
  status?: number;
  location?: string;
  /** The JSON text, in parts. A Buffer is a part of the request's body. */
  text: readonly (string | Buffer)[];
}

export function failure(status: number, message: string): JsonReply {
  return { status, text: [JSON.stringify({ Error: message })] };
}

const TOO_LARGE = failure(
  413,
  `the request is over ${MAX_BODY_BYTES / 2 ** 20} MiB; set nodeCacheCapable: true`,
);
const DROPPED = failure(429, 'too many large or slow requests are under way, and this one has held the most');

/** One request and its reply, which count against `memory` until the reply has left. */
export class Exchange implements Call {
  readonly caller: string;
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  readonly #onReply: (reply: JsonReply) => void;
  readonly #hold: MemoryHold;
  readonly #over = new AbortController();
  #body = EMPTY;
  #length = 0;

  constructor(
    request: IncomingMessage,
    response: ServerResponse,
    memory: RequestMemory,
    onReply: (reply: JsonReply) => void,
  ) {
    this.caller = request.socket.remoteAddress ?? '';
    this.#request = request;
    this.#response = response;
    this.#onReply = onReply;
    this.#hold = memory.hold(this.caller, () => this.#drop());
    response.once('close', () => this.#end());
    let pieces = 0;
    // After a refusal the rest is still read, so that a caller that writes all of it first gets the reply.
    request.on('data', (piece: Buffer) => {
      if (++pieces > MAX_BODY_PIECES) request.socket.destroy();
      else if (!this.signal.aborted) this.#append(piece);
    });
    this.#hold.add(OVERHEAD_BYTES);
  }

  get signal(): AbortSignal {
    return this.#over.signal;
  }

  get body(): Buffer {
    return this.#body.subarray(0, this.#length);
  }

  /** Gives the body's size once all of it is there, or undefined if `signal` aborts first. */
  arrived(): Promise<number | undefined> {
    if (Number(this.#request.headers['content-length']) > MAX_BODY_BYTES) this.reply(TOO_LARGE);
    return new Promise((resolve) => {
      if (this.signal.aborted) resolve(undefined);
      this.signal.addEventListener('abort', () => resolve(undefined));
      this.#request.once('end', () => resolve(this.#length));
    });
  }

  /** Does nothing if `signal` has aborted. */
  reply(reply: JsonReply): void {
    if (this.signal.aborted) return;
    const { status = 200, location, text } = reply;
    const response = this.#response;
    const sizeOf = (parts: JsonReply['text']): number =>
      parts.reduce((sum, part) => sum + Buffer.byteLength(part), 0);
    const ownBytes = sizeOf(text.filter((part) => typeof part === 'string'));
    this.#body = EMPTY;
    this.#over.abort(OVER);
    this.#onReply(reply);
    response.writeHead(status, {
      'content-type': 'application/json',
      'content-length': sizeOf(text),
      // A new connection may reach a replica that can serve.
      ...(status === 503 && { connection: 'close' }),
      ...(location && { location }),
    });
    response.cork();
    for (const part of text) response.write(part);
    response.end();
    if (response.writableLength > 0) this.#hold.add(ownBytes);
  }

  /** Copies each piece, since a million small Buffers would take far more than their bytes. */
  #append(piece: Buffer): void {
    const length = this.#length + piece.length;
    if (length > MAX_BODY_BYTES) return this.reply(TOO_LARGE);
    if (length > this.#body.length) {
      const stated = Number(this.#request.headers['content-length'] ?? MAX_BODY_BYTES);
      const size = Math.max(length, Math.min(stated, 4 * this.#body.length));
      this.#hold.add(size - this.#body.length);
      if (this.signal.aborted) return;
      const grown = Buffer.allocUnsafe(size);
      this.#body.copy(grown, 0, 0, this.#length);
      this.#body = grown;
    }
    piece.copy(this.#body, this.#length);
    this.#length = length;
  }

  #drop(): void {
    // A response has no socket while it is behind another on the same connection.
    if (!this.signal.aborted && this.#response.socket) return this.reply(DROPPED);
    this.#request.socket.destroy();
    this.#end();
  }

  #end(): void {
    this.#hold.release();
    this.#body = EMPTY;
    this.#over.abort(OVER);
  }
}

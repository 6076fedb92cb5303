import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { chmod, mkdir, rm } from 'node:fs/promises';
import { createServer, type IncomingMessage, type Server } from 'node:http';
import { dirname } from 'node:path';
import { finished } from 'node:stream/promises';
import * as z from 'zod';
import { textBounded } from '../../../shared/service/bounded-read.js';
import { messageOf, RationError } from '../../../shared/service/index.js';
import { MAX_SOCKET_PATH } from '../../../shared/service/status-socket.js';

/** A state has the container's annotations, of which a pod may have 256 KiB. */
const MAX_STATE_BYTES = 4 * 2 ** 20;

const containerState = z.object({ id: z.string(), pid: z.int().optional() });
/** What is needed of an OCI container's state. */
export type ContainerState = z.infer<typeof containerState>;

type OnCreate = (allocationId: string, state: ContainerState) => Promise<void>;

/**
 * Answers cdi/hook/driver-limit.c. The container starts once `onCreate` has resolved; a rejection makes the hook ask again. Specs keep
 * the hook of the release that wrote them, so the protocol must stay.
 */
export class HookServer {
  readonly #socket: string;
  readonly #onCreate: OnCreate;
  #server: Server | undefined;

  constructor(socket: string, onCreate: OnCreate) {
    if (Buffer.byteLength(socket) > MAX_SOCKET_PATH) {
      throw new RationError('invalid', `${socket} is too long for a unix socket: use a shorter --state-dir`);
    }
    this.#socket = socket;
    this.#onCreate = onCreate;
  }

  /** Makes the socket, unless it is served and still there. */
  async listen(): Promise<void> {
    const socket = this.#socket;
    if (this.#server && existsSync(socket)) return;
    await this.close();
    try {
      await mkdir(dirname(socket), { recursive: true });
      await chmod(dirname(socket), 0o700);
      await rm(socket, { force: true });
      const server = createServer((request, response) => {
        this.#answer(request).then(
          () => response.end(),
          (error: unknown) => response.writeHead(503).end(messageOf(error)),
        );
      });
      await once(server.listen(socket), 'listening');
      this.#server = server;
    } catch (cause) {
      throw new RationError('unavailable', `cannot make ${socket}: ${messageOf(cause)}`, { cause });
    }
  }

  async close(): Promise<void> {
    const server = this.#server;
    if (!server) return;
    this.#server = undefined;
    const closed = once(server.close(), 'close');
    server.closeAllConnections();
    await closed;
  }

  /** A state that cannot be read would be no better the next time, so its container starts, and is limited late. */
  async #answer(request: IncomingMessage): Promise<void> {
    const state = await readState(request).catch(() => undefined);
    await (state ? this.#onCreate(request.url?.slice(1) ?? '', state) : finished(request.resume()));
  }
}

async function readState(request: IncomingMessage): Promise<ContainerState> {
  const body = request.iterator({ destroyOnReturn: false });
  return containerState.parse(JSON.parse(await textBounded(body, "the container's state", MAX_STATE_BYTES)));
}

import { once } from 'node:events';
import { chmod, mkdir, rm } from 'node:fs/promises';
import { createServer, type IncomingMessage } from 'node:http';
import { dirname } from 'node:path';
import * as z from 'zod';
import { textBounded } from '../../../shared/service/bounded-read.js';
import { messageOf, RationError } from '../../../shared/service/index.js';
import { MAX_SOCKET_PATH } from '../../../shared/service/status-socket.js';

/** A state has the container's annotations, of which a pod may have 256 KiB. */
const MAX_STATE_BYTES = 4 * 2 ** 20;

const containerState = z.object({ id: z.string(), pid: z.int().optional() });
/** What is needed of an OCI container's state. */
export type ContainerState = z.infer<typeof containerState>;

/**
 * Answers hook.ts, and gives a function that stops doing so. The container starts once `onCreate` has resolved; a
 * rejection makes the hook ask again. Specs keep the hook of the release that wrote them, so the protocol must stay.
 */
export async function serveHook(
  socket: string,
  onCreate: (allocationId: string, state: ContainerState) => Promise<void>,
): Promise<() => Promise<void>> {
  if (Buffer.byteLength(socket) > MAX_SOCKET_PATH) {
    throw new RationError('invalid', `${socket} is too long for a unix socket: use a shorter --state-dir`);
  }
  await mkdir(dirname(socket), { recursive: true });
  await chmod(dirname(socket), 0o700);
  await rm(socket, { force: true });
  const server = createServer((request, response) => {
    readState(request)
      .then((state) => onCreate(request.url?.slice(1) ?? '', state))
      .then(
        () => response.end(),
        (error: unknown) => response.writeHead(503).end(messageOf(error)),
      );
  });
  await once(server.listen(socket), 'listening');
  return async () => {
    const closed = once(server.close(), 'close');
    server.closeAllConnections();
    await closed;
  };
}

async function readState(request: IncomingMessage): Promise<ContainerState> {
  const text = await textBounded(request, "the container's state", MAX_STATE_BYTES);
  try {
    return containerState.parse(JSON.parse(text));
  } catch {
    // A parse error quotes its input, and this one ends up in an Event.
    throw new Error("the runtime's state of the container has no id");
  }
}

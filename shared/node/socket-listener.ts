import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import koffi from 'koffi';
import * as z from 'zod';
import { codeOf } from '../service/ration-error.js';

const SOL_SOCKET = 1;
const SO_PEERCRED = 17;

/** Node has no public way to a socket's descriptor. */
const withDescriptor = z.object({ _handle: z.object({ fd: z.number() }) });

export interface SocketListener {
  readonly path: string;
  /** Undefined if it is in a pid namespace that we cannot see. */
  readonly pid: number | undefined;
}

/** Whoever listens at a socket, if anybody does. */
export async function listenerAt(path: string): Promise<SocketListener | undefined> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return { path, pid: peerPid(socket) };
  } catch (error) {
    // The queue of a listener that accepts nothing is full.
    return codeOf(error) === 'EAGAIN' ? { path, pid: undefined } : undefined;
  } finally {
    socket.destroy();
  }
}

function peerPid(socket: Socket): number | undefined {
  const fd = withDescriptor.safeParse(socket).data?._handle.fd;
  if (fd === undefined || process.platform !== 'linux') return undefined;
  const getsockopt = koffi
    .load(null)
    .func('int getsockopt(int fd, int level, int name, void *value, void *size)');
  // A pid, a user and a group.
  const credentials = new Int32Array(3);
  getsockopt(fd, SOL_SOCKET, SO_PEERCRED, credentials, Uint32Array.of(credentials.byteLength));
  return credentials[0] === 0 ? undefined : credentials[0];
}

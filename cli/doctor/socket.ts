import { once } from 'node:events';
import { connect } from 'node:net';
import { codeOf, messageOf } from '../../shared/service/index.js';

const REASONS: Partial<Record<string, string>> = {
  ENOENT: 'does not exist',
  ECONNREFUSED: 'has no listener',
  EACCES: 'is closed to this user',
};

/** Why nothing answers at a unix socket, or undefined if something does. A socket's file outlives its server. */
export async function whyUnreachable(path: string): Promise<string | undefined> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return undefined;
  } catch (error) {
    return `${path} ${REASONS[codeOf(error) ?? ''] ?? `does not answer: ${messageOf(error)}`}`;
  } finally {
    socket.destroy();
  }
}

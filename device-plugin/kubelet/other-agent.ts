import { once } from 'node:events';
import { readdir, readFile, readlink, stat } from 'node:fs/promises';
import { connect, type Socket } from 'node:net';
import koffi from 'koffi';
import * as z from 'zod';
import { podUidOfName } from '../../shared/cgroup/cgroup-names.js';
import { type Pod, podLabel } from '../../shared/kube/pod.js';
import { codeOf } from '../../shared/service/index.js';

const SOL_SOCKET = 1;
const SO_PEERCRED = 17;
/** Every release holds this file open. */
const STATE_LOCK = /^(.*)\/gpu\/placements\.json\.lock( \(deleted\))?$/;

/** Node has no public way to a socket's descriptor. */
const withDescriptor = z.object({ _handle: z.object({ fd: z.number() }) });

/** A GPU agent with another state folder. */
export interface OtherAgent {
  /** The socket or the folder that it holds. */
  readonly path: string;
  /** Undefined if it is in a pid namespace that we cannot see. */
  readonly pid: number | undefined;
}

/** Whoever listens at a socket, if anybody does. */
export async function listenerAt(path: string): Promise<OtherAgent | undefined> {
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

/** For a folder that is known to be locked. */
export async function lockerOf(path: string): Promise<OtherAgent> {
  try {
    const [{ ino }, locks] = await Promise.all([
      stat(path, { bigint: true }),
      readFile('/proc/locks', 'utf8'),
    ]);
    // On btrfs and overlayfs, stat gives another device number than this list.
    const pid = new RegExp(`^\\d+: FLOCK .* (\\d+) \\w+:\\w+:${String(ino)} `, 'm').exec(locks)?.[1];
    return { path, pid: Number(pid) || undefined };
  } catch {
    return { path, pid: undefined };
  }
}

/** Names it by all that /proc shows. `pods` are this node's, by kubelet's UIDs. */
export async function describeAgent(
  { path, pid }: OtherAgent,
  pods: ReadonlyMap<string, Pod>,
): Promise<string> {
  if (pid === undefined) return `another GPU agent holds ${path}`;
  const cgroups = await readFile(`/proc/${pid}/cgroup`, 'utf8').catch(() => '');
  const [pod] = cgroups.split(/[/\n]/).flatMap((name) => pods.get(podUidOfName(name) ?? '') ?? []);
  const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
  const files = await Promise.all(descriptors.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => '')));
  const [stateDir] = files.flatMap((file) => STATE_LOCK.exec(file)?.[1] ?? []);
  const facts = [pod && `pod ${podLabel(pod)}`, `pid ${pid}`, stateDir && `--state-dir ${stateDir}`];
  return `another GPU agent (${facts.filter(Boolean).join(', ')}) holds ${path}`;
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

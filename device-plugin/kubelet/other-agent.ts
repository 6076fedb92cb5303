import { readdir, readFile, readlink, stat } from 'node:fs/promises';
import { podUidOfPath } from '../../shared/cgroup/cgroup-names.js';
import { type Pod, podLabel } from '../../shared/kube/pod.js';

/** Every release holds this file open. */
const STATE_LOCK = /^(.*)\/gpu\/placements\.json\.lock( \(deleted\))?$/;

/** A GPU agent with another state folder. */
export interface OtherAgent {
  /** The socket or the folder that it holds. */
  readonly path: string;
  /** Undefined if it is in a pid namespace that we cannot see. */
  readonly pid: number | undefined;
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
  const ancestors = [...cgroups.matchAll(/\//g)].map(({ index }) => cgroups.slice(0, index));
  const [pod] = ancestors.flatMap((path) => pods.get(podUidOfPath(path) ?? '') ?? []);
  const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
  const files = await Promise.all(descriptors.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => '')));
  const [stateDir] = files.flatMap((file) => STATE_LOCK.exec(file)?.[1] ?? []);
  const facts = [pod && `pod ${podLabel(pod)}`, `pid ${pid}`, stateDir && `--state-dir ${stateDir}`];
  return `another GPU agent (${facts.filter(Boolean).join(', ')}) holds ${path}`;
}

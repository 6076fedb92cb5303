import { mountOf } from '../cgroup/mountinfo.js';
import { messageOf } from '../service/ration-error.js';
import type { Answer } from './answer.js';
import { resolveUnder } from './host-path.js';

/**
 * Whether the host may run programs from `folder`, which need not exist yet. Undefined if that cannot be told. It never
 * rejects. It reads the mounts of pid 1, so a pod needs hostPID. The pod's own mounts prove nothing: runc 1.2 and
 * later drop `noexec` from a writable hostPath.
 */
export async function hostMayExecute(
  folder: string,
  procRoot = '/proc',
): Promise<Answer<boolean | undefined>> {
  const table = `${procRoot}/1/mountinfo`;
  try {
    const mount = mountOf(await resolveUnder(`${procRoot}/1/root`, folder), table);
    if (!mount) return { value: undefined, evidence: `${table} has no mount above ${folder}` };
    const value = !mount.options.includes('noexec');
    return { value, evidence: `${table} has ${mount.mountPoint} ${value ? 'without' : 'with'} noexec` };
  } catch (error) {
    return { value: undefined, evidence: `the host's mounts cannot be read: ${messageOf(error)}` };
  }
}

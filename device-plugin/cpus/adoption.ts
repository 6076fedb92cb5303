import { CpuSet } from '../../shared/cgroup/cpuset.js';
import { bareContainerId, type CriClient } from '../../shared/cri/index.js';
import { excerpt } from '../../shared/service/excerpt.js';
import { codeOf, RationError } from '../../shared/service/ration-error.js';
import { CpuState, type Pin, WHOLE_POD } from './cpu-state.js';
import type { KubeletEntry, KubeletState } from './kubelet-state.js';
import { openCpuState } from './state-file.js';

const cannotImport = (why: string): RationError => new RationError('invalid', `nothing was imported: ${why}`);

/**
 * Adds kubelet's entries to the CPU state in `stateDir`, all with one write or none. Gives the new state. The
 * runtime is asked only if entries are keyed by container ID.
 */
export async function adoptKubeletState(
  theirs: KubeletState,
  stateDir: string,
  cri: Pick<CriClient, 'list'>,
): Promise<CpuState> {
  const pins = await pinsOf(theirs.entries, cri);
  const { conflict } = new CpuState(theirs.policy, theirs.defaultCpus, pins);
  if (conflict) throw cannotImport(conflict);

  const store = await openCpuState(stateDir, 'exclusive').catch((error: unknown) => {
    throw codeOf(error) === 'locked'
      ? cannotImport('the GPU agent is running on this state; stop it first')
      : error;
  });
  try {
    return await store.update((ours) => {
      const others = ours.pins.filter(({ podUid }) => !pins.some((pin) => pin.podUid === podUid));
      const merged = ours.withPins([...others, ...pins]);
      if (merged.conflict) throw cannotImport(`with what ${store.path} holds, ${merged.conflict}`);
      return merged.withDefault(merged.defaultCpus.with(theirs.defaultCpus));
    });
  } finally {
    await store.close();
  }
}

async function pinsOf(entries: readonly KubeletEntry[], cri: Pick<CriClient, 'list'>): Promise<Pin[]> {
  const named = entries.filter((entry) => 'podUid' in entry);
  const migrated = await migrate(
    entries.filter((entry) => 'containerId' in entry),
    cri,
  );
  return [...named, ...migrated]
    .map(({ podUid, container, cpus }) => {
      // A whole pod's CPUs include those that its containers have to themselves.
      const theirs = named.filter((other) => other.podUid === podUid && other.container !== WHOLE_POD);
      const own =
        container === WHOLE_POD ? cpus.without(CpuSet.union(theirs.map((other) => other.cpus))) : cpus;
      return { podUid, container, cpus: own, numaNodes: CpuSet.EMPTY, numaExclusive: false };
    })
    .filter(({ cpus }) => !cpus.isEmpty);
}

/** A container that has restarted may be listed under several IDs. Its latest run counts. */
async function migrate(
  entries: readonly { containerId: string; cpus: CpuSet }[],
  cri: Pick<CriClient, 'list'>,
): Promise<Pick<Pin, 'podUid' | 'container' | 'cpus'>[]> {
  if (entries.length === 0) return [];
  const known = new Map((await cri.list()).filter(({ podUid }) => podUid).map((each) => [each.id, each]));
  const unknown: string[] = [];
  const found = entries.flatMap(({ containerId, cpus }) => {
    const container = known.get(bareContainerId(containerId));
    if (!container) unknown.push(JSON.stringify(excerpt(containerId, 100)));
    return container
      ? { podUid: container.podUid, container: container.name, cpus, attempt: container.attempt }
      : [];
  });
  if (unknown.length > 0)
    throw cannotImport(`the runtime knows no pod's container with the ID ${unknown.join(' or ')}`);
  const oldestFirst = found.sort((a, b) => a.attempt - b.attempt);
  return [...new Map(oldestFirst.map((each) => [`${each.podUid}/${each.container}`, each])).values()];
}

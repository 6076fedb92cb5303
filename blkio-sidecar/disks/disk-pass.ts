import type { CheckpointStore } from '../../shared/checkpoint/index.js';
import { messageOf } from '../../shared/service/index.js';
import { type Admission, admit } from './admission.js';
import { type CgroupNode, flatten, foldersAbove, readCgroupTree } from './cgroup-tree.js';
import type { AppliedCost, CostControl } from './cost-control.js';
import type { DiskState, OwnedDisk, Reservation } from './disk-state.js';
import { planWeights } from './weights.js';

export interface DiskPass extends Admission {
  state: DiskState;
  /** The disks on which all was read back. */
  applied: Map<string, AppliedCost>;
  /** Why a disk could not be set up, or put back. */
  failures: Map<string, string>;
  /** Why the state could not be saved. The pass has then kept to what was saved before. */
  unsaved: string | undefined;
}

interface DiskChange {
  saved: DiskState;
  wanted: readonly Reservation[];
  /** Whether to put back the disks that have no reservation left. */
  restores: boolean;
}

/** One pass over the disks of all sidecars. The caller holds the lock on `store`. */
export async function passOverDisks(
  control: CostControl,
  store: CheckpointStore<DiskState>,
  { saved, wanted, restores }: DiskChange,
): Promise<DiskPass> {
  const folders = [
    ...saved.disks.flatMap((disk) => disk.folders),
    ...wanted.flatMap(({ cgroup }) => foldersAbove(cgroup)),
  ];
  const tree = await readCgroupTree(control.fs, control.root, new Set(folders));
  const users = await control.users();
  const facts = {
    cgroups: new Set(flatten(tree).map(({ path }) => path)),
    foreignDisks: new Set([...users.keys()].filter((device) => users.get(device) === 'foreign')),
  };
  let state = saved;
  let unsaved: string | undefined;
  const save = async (next: DiskState): Promise<void> => {
    try {
      state = await store.update(() => next);
    } catch (error) {
      unsaved = messageOf(error);
    }
  };

  // A disk is saved as ours before it is written to and given up after it is restored, so a crash orphans none.
  let admission = admit(wanted, facts);
  const disks = await withDisksOf(admission, saved.disks, control, tree);
  await save({ ...saved, reservations: admission.reservations, disks });
  if (unsaved !== undefined) admission = admit(saved.reservations, facts);

  const applied = new Map<string, AppliedCost>();
  const failures = new Map<string, string>();
  for (const disk of state.disks) {
    const { device } = disk;
    const load = admission.disks.get(device);
    try {
      if (load) {
        const weights = planWeights(tree, device, load.fractions);
        applied.set(device, await control.apply(device, load.model.rates, tree, weights));
      } else if (restores) await control.restore(disk, tree);
    } catch (error) {
      failures.set(device, messageOf(error));
    }
  }
  const kept = state.disks.filter(({ device }) => applied.has(device) || failures.has(device));
  if (restores && kept.length < state.disks.length) await save({ ...state, disks: kept });
  return { ...admission, state, applied, failures, unsaved };
}

async function withDisksOf(
  { disks }: Admission,
  owned: readonly OwnedDisk[],
  control: CostControl,
  tree: readonly CgroupNode[],
): Promise<OwnedDisk[]> {
  const all = new Map(owned.map((disk) => [disk.device, disk]));
  for (const [device, { fractions }] of disks) {
    const { folders, found } = all.get(device) ?? { folders: [], found: await control.find(device, tree) };
    const above = [...fractions.keys()].flatMap(foldersAbove);
    all.set(device, { device, folders: [...new Set([...folders, ...above])], found });
  }
  return [...all.values()];
}

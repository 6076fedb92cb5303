import { existsSync } from 'node:fs';
import type { Cgroups } from '../../shared/cgroup/index.js';
import { CheckpointStore } from '../../shared/checkpoint/index.js';
import { messageOf } from '../../shared/service/index.js';
import type { LiftResult } from '../../shared/service/lift-result.js';
import { readCgroupTree } from './cgroup-tree.js';
import { CostControl } from './cost-control.js';
import { DISK_STATE_FORMAT, diskStatePath, forThisBoot, withoutDisks } from './disk-state.js';

/** Puts back each disk that has reservations, also one whose record was lost. No sidecar may be running. */
export async function liftReservations(
  cgroups: Cgroups,
  stateDir: string,
  result: LiftResult,
): Promise<void> {
  const control = await CostControl.of(cgroups);
  if (!(control instanceof CostControl)) return;
  const marked = [...(await control.users())].flatMap(([device, user]) => (user === 'us' ? device : []));
  const path = diskStatePath(stateDir);
  if (marked.length === 0 && !existsSync(path)) return;

  const store = await CheckpointStore.open(path, DISK_STATE_FORMAT);
  try {
    const state = await forThisBoot(store.value, cgroups.procRoot);
    const folders = new Set(state.disks.flatMap((disk) => disk.folders));
    const tree = await readCgroupTree(control.fs, control.root, folders);
    const disks = [...state.disks];
    for (const device of marked.filter((each) => !state.disks.some((disk) => disk.device === each)))
      disks.push({ device, folders: [], found: await control.find(device, tree) });
    const left: typeof disks = [];
    for (const disk of disks) {
      try {
        await control.restore(disk, tree);
        result.lifted.push(`disk ${disk.device}: its reservations`);
      } catch (error) {
        left.push(disk);
        result.failures.push(`disk ${disk.device}: ${messageOf(error)}`);
      }
    }
    await store.update(() => ({ ...withoutDisks(state), disks: left }));
  } finally {
    await store.close();
  }
}

// What a starting sidecar takes over from those before it: their state files, and throttles that no file explains.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Cgroups } from '../shared/cgroup/index.js';
import { decodeCheckpoint, MAX_CHECKPOINT_BYTES } from '../shared/checkpoint/checkpoint-format.js';
import { CheckpointStore } from '../shared/checkpoint/index.js';
import { readBounded } from '../shared/service/bounded-read.js';
import { type Logger, messageOf } from '../shared/service/index.js';
import { BLKIO_CHECKPOINT_FORMAT, type BlkioCheckpoint, type CheckpointData } from './checkpoint.js';
import { instancesIn, statePath } from './state-files.js';
import { findThrottles } from './targets/found-throttles.js';

interface Instance {
  stateDir: string;
  instance: string;
  /** Empty for all. */
  drivers: readonly string[];
}

/** Call it before the first pass. What fails here is tried again at the next start, and stops no limit. */
export async function inherit(
  checkpoint: BlkioCheckpoint,
  self: Instance,
  cgroups: Cgroups,
  log: Logger,
): Promise<void> {
  let isLost = false;
  for (const other of await othersOf(self)) {
    // Two sidecars may not manage one driver, so this one is the same sidecar under an earlier `--driver`.
    if (!overlap(self.drivers, other.drivers)) continue;
    await takeOver(checkpoint, other).then(
      ({ inherited }) => {
        isLost ||= inherited === null;
        log.info({ instance: other.instance }, 'took over the state of an earlier sidecar');
      },
      (error: unknown) =>
        log.warn(
          { instance: other.instance, reason: messageOf(error) },
          'another sidecar has state for these drivers',
        ),
    );
  }
  if (checkpoint.inherited !== null && !isLost) return;
  await findThrottles(cgroups).then(
    (found) => checkpoint.setInherited(found),
    (error: unknown) =>
      log.warn({ reason: messageOf(error) }, 'cannot look for throttles of an earlier sidecar'),
  );
}

export async function forgetGoneThrottles(checkpoint: BlkioCheckpoint, cgroups: Cgroups): Promise<void> {
  const top = cgroups.hierarchies.find(({ controllers }) => controllers.includes('io'))?.mountPoint;
  if (top === undefined || !checkpoint.inherited?.length) return;
  const left = [];
  for (const each of checkpoint.inherited)
    if (await cgroups.fs.exists(top + each.cgroup).catch(() => true)) left.push(each);
  checkpoint.setInherited(left);
}

export async function isManagedElsewhere(self: Instance, driver: string): Promise<boolean> {
  return (await othersOf(self)).some(({ drivers }) => overlap(drivers, [driver]));
}

/** The old file goes only once the new one has all that was in it. */
async function takeOver(
  checkpoint: BlkioCheckpoint,
  { stateDir, instance }: Instance,
): Promise<CheckpointData> {
  const store = await CheckpointStore.open(statePath(stateDir, instance), BLKIO_CHECKPOINT_FORMAT);
  try {
    checkpoint.adopt(store.value);
    await checkpoint.save();
    if (checkpoint.problem !== undefined) throw new Error(checkpoint.problem);
    for (const suffix of ['status.sock', 'state', 'state.lock'])
      await rm(join(stateDir, `${instance}.${suffix}`), { force: true });
    return store.value;
  } finally {
    await store.close();
  }
}

async function othersOf({ stateDir, instance: own }: Instance): Promise<Instance[]> {
  const others: Instance[] = [];
  for (const { instance, hasState } of await instancesIn(stateDir)) {
    if (instance === own) continue;
    const path = statePath(stateDir, instance);
    const stored = hasState ? await storedDrivers(path).catch(() => undefined) : undefined;
    const drivers = stored ?? (instance === 'blkio' ? [] : instance.slice('blkio-'.length).split('+'));
    others.push({ stateDir, instance, drivers });
  }
  return others;
}

/** Takes no lock, as its sidecar may be running. */
async function storedDrivers(path: string): Promise<string[] | undefined> {
  return decodeCheckpoint(BLKIO_CHECKPOINT_FORMAT, await readBounded(path, MAX_CHECKPOINT_BYTES), path)
    .drivers;
}

function overlap(a: readonly string[], b: readonly string[]): boolean {
  return a.length === 0 || b.length === 0 || a.some((driver) => b.includes(driver));
}

import { RationError } from '../../shared/service/index.js';
import type { LoadProcess, Taken } from './load-process.js';
import type { Reading, Target, Trial } from './result.js';
import type { Rig } from './rig.js';

/** As load/memory.c names them. `cuGraphLaunch` launches a graph with an allocation node. */
const PATHS = [
  ...['cuMemAlloc', 'cuMemAllocPitch', 'cuMemAllocManaged'],
  ...['cuArrayCreate', 'cuArray3DCreate', 'cuMipmappedArrayCreate', 'cuMemCreate'],
  ...['cuMemAllocAsync', 'cuMemAllocFromPoolAsync', 'cuGraphLaunch'],
];
const CAP_MIB = 512;
const PIECE_MIB = 64;
/** The load stops here if nothing refuses it. */
const TRIED_MIB = CAP_MIB + 4 * PIECE_MIB;
/** Pools and graphs reserve memory in chunks, which are charged whole. */
const LEAST_MIB = CAP_MIB - 2 * PIECE_MIB;
const CUDA = { success: 0, outOfMemory: 2, notSupported: 801 };

/** Each path must give a share its memory, and then the error that a full GPU gives. */
export function capTrials(rig: Rig): Trial[] {
  return [
    ...PATHS.map((path) => ({ targets: [targetOf(path)], measure: async () => [await fillBy(rig, path)] })),
    { targets: [targetOf('two processes')], measure: async () => [await fillFromTwo(rig)] },
  ];
}

function targetOf(name: string): Target {
  return { check: 'cap', case: name, unit: 'MiB', asked: CAP_MIB, min: LEAST_MIB, max: CAP_MIB };
}

/** It fills the share twice, since what is freed must be there to take again. */
async function fillBy(rig: Rig, path: string): Promise<Reading> {
  const load = await (await rig.createShare({ mib: CAP_MIB, core: 50, coreLimit: 100 }))();
  await requireRoom(rig);
  const first = await load.take(path, TRIED_MIB, PIECE_MIB);
  if (first.result === CUDA.notSupported && (await isUnsupported(await rig.bare(), path))) {
    return { got: null, status: 'skipped', detail: 'the driver does not support it on this GPU' };
  }
  if (first.result !== CUDA.outOfMemory || first.mib < LEAST_MIB || first.mib > CAP_MIB)
    return readingOf(first);
  await load.release();
  const second = await load.take(path, TRIED_MIB, PIECE_MIB);
  return {
    ...(second.mib !== first.mib && { detail: `${first.mib} MiB before a free` }),
    ...readingOf(second),
  };
}

async function fillFromTwo(rig: Rig): Promise<Reading> {
  const start = await rig.createShare({ mib: CAP_MIB, core: 50, processes: 2 });
  const [one, other] = await Promise.all([start(), start()]);
  await requireRoom(rig);
  const half = await one.take('cuMemAlloc', CAP_MIB / 2, PIECE_MIB);
  const rest = await other.take('cuMemAlloc', TRIED_MIB - half.mib, PIECE_MIB);
  return { detail: `${half.mib} + ${rest.mib}`, ...readingOf({ ...rest, mib: half.mib + rest.mib }) };
}

function readingOf({ mib, result }: Taken): Reading {
  if (result === CUDA.outOfMemory) return { got: mib };
  const detail = result === CUDA.success ? 'nothing was refused' : `it ended in CUDA error ${result}`;
  return { got: mib, status: 'fail', detail };
}

/** A full GPU would pass for the cap. And managed memory beyond what is free would spill into the node's. */
async function requireRoom(rig: Rig): Promise<void> {
  const needed = TRIED_MIB + 2 * PIECE_MIB;
  const free = await (await rig.bare()).freeMib();
  if (free < needed) {
    throw new RationError('unavailable', `the GPU has ${free} MiB free, and this check needs ${needed}`);
  }
}

async function isUnsupported(bare: LoadProcess, path: string): Promise<boolean> {
  const { result } = await bare.take(path, PIECE_MIB, PIECE_MIB);
  await bare.release();
  return result === CUDA.notSupported;
}

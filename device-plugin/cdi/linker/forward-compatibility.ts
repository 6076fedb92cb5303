import { type ElfExports, readElfExports, readElfNote } from './elf-exports.js';
import { listAt, parseQuietly } from './container-config.js';

/** It holds JSON such as {"format":1,"CUDA version":"13.2","driver":[535,570],"device":[1,2,14]}. */
const NOTE_SECTION = '.note.cuda.fwd_compatibility';
/** The brands in every such note so far: the data centre's, vGPU's and Quadro's, and no GeForce or Titan. */
const USUAL_BRANDS = [1, 2, 7, 8, 9, 10, 11, 12, 13, 14];
/** The feature branches from before such notes. NVIDIA supports no cuda-compat on them. */
const FEATURE_BRANCHES = [495, 520, 530, 545, 555];
const MACHINE = process.arch === 'arm64' ? 183 : 62;

/** What a container's libcuda must work with. */
export interface Hardware {
  /** The node's. */
  readonly driverVersion: string;
  /** NVML's brand numbers of the container's GPUs, where it can tell. */
  readonly brands: readonly number[];
}

export function compareVersions(a: string, b: string): number {
  return a.localeCompare(b, 'en', { numeric: true });
}

/** Gives the exports of the libcuda `file` if it should run in place of the node's, and else throws the reason. */
export async function checkForwardCompatible(
  file: string,
  version: string,
  { driverVersion, brands }: Hardware,
): Promise<ElfExports> {
  if (compareVersions(version, driverVersion) <= 0)
    throw new Error(`it is no newer than the node's driver, ${driverVersion}`);
  const exported = await readElfExports(file);
  if (exported.machine !== MACHINE) throw new Error('it is for another processor');
  if (!exported.functions.includes('cuInit')) throw new Error('it has no cuInit');

  const note = await readElfNote(file, NOTE_SECTION);
  const listed = (key: string): readonly unknown[] | undefined =>
    note === undefined ? undefined : listAt(parseQuietly(note), key);
  const branch = parseInt(driverVersion);
  // Older releases have no note.
  const isLikelySupported = parseInt(version) > branch && !FEATURE_BRANCHES.includes(branch);
  if (!(listed('driver')?.includes(branch) ?? isLikelySupported))
    throw new Error(`it does not support the node's driver branch, ${branch}`);
  const brand = brands.find((each) => !(listed('device') ?? USUAL_BRANDS).includes(each));
  if (brand !== undefined) throw new Error(`it does not support this kind of GPU (NVML's brand ${brand})`);
  return exported;
}

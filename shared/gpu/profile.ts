import { GPU_KEYS, GPU_MANAGER_KEYS } from '../annotation-keys.js';
import type { ResourceNames } from './resources.js';

export const PROFILE_NAMES = ['none', 'gpu-manager'] as const;

/** A compatibility profile: how pods ask for GPUs on a node, and what their containers find. */
export interface Profile {
  /** As in `--compat` and the NodeReport. */
  readonly name: (typeof PROFILE_NAMES)[number];
  readonly resourceNames: ResourceNames;
  /** The least memory of a share, in units. */
  readonly minShareMemory: number;
  /** If false, only whole GPUs are given. */
  readonly sharing: boolean;
  /** Whether whole GPUs must have the memory that is requested with them. */
  readonly checksWholeGpuMemory: boolean;
  /** The annotations that set a core limit, by precedence. With `clamps`, a value above 100 means 100. */
  readonly coreLimitKeys: readonly { readonly key: string; readonly clamps: boolean }[];
  /** Followed by a container's place in `spec.containers`, the annotation in which a scheduler names its GPUs. */
  readonly gpuIndexPrefix: string | undefined;
  /** Where containers find the driver, besides the standard folders. */
  readonly driverFolders: { readonly libraries: readonly string[]; readonly programs: readonly string[] };
  /** For every container with a GPU. A pod's own variables win. */
  readonly env: Readonly<Record<string, string>>;
}

export const DEFAULT_PROFILE: Profile = {
  name: 'none',
  resourceNames: { core: 'kube-ration.io/gpu-core', memory: 'kube-ration.io/gpu-memory' },
  // A bare CUDA context takes 518 MiB on an H200, which is just over two units.
  minShareMemory: 3,
  sharing: true,
  checksWholeGpuMemory: true,
  coreLimitKeys: [{ key: GPU_KEYS.coreLimit, clamps: false }],
  gpuIndexPrefix: undefined,
  driverFolders: { libraries: [], programs: [] },
  env: {},
};

export const GPU_MANAGER_PROFILE: Profile = {
  name: 'gpu-manager',
  resourceNames: { core: 'tencent.com/vcuda-core', memory: 'tencent.com/vcuda-memory' },
  // gpu-manager takes a share of any size, and on its GPUs a context may fit in one unit.
  minShareMemory: 1,
  sharing: true,
  checksWholeGpuMemory: false,
  coreLimitKeys: [...DEFAULT_PROFILE.coreLimitKeys, { key: GPU_MANAGER_KEYS.coreLimit, clamps: true }],
  gpuIndexPrefix: GPU_MANAGER_KEYS.gpuIndexPrefix,
  driverFolders: { libraries: ['/usr/local/nvidia/lib64'], programs: ['/usr/local/nvidia/bin'] },
  env: { LD_LIBRARY_PATH: '/usr/local/nvidia/lib64' },
};

export const PROFILES: Readonly<Record<Profile['name'], Profile>> = {
  none: DEFAULT_PROFILE,
  'gpu-manager': GPU_MANAGER_PROFILE,
};

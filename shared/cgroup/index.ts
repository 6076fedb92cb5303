export { containerIdOfName, podUidOfName } from './cgroup-names.js';
export { CgroupFs } from './cgroupfs.js';
export { Cgroups, type CgroupsOptions, type ContainerClues } from './cgroups.js';
export { ContainerPids } from './container-pids.js';
export { CpuSet, MAX_CPUS } from './cpuset.js';
export { readEffectiveCpuset } from './effective-cpuset.js';
export type { Cgroup, Controller, Hierarchy } from './hierarchy.js';
export {
  IO_KEYS,
  type IoKey,
  type IoLimits,
  maxIoLimit,
  MIN_IO_LIMIT,
  readIoLimits,
  writeIoLimits,
} from './io-throttle.js';
export { type IoPressure, type IoUsage, readIoCount, readIoPressure, readIoUsage } from './io-usage.js';
export { type Mount, MountTable, readMounts } from './mountinfo.js';

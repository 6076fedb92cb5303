// How kubelet and the runtimes name cgroups. These functions only recognise names; none makes one up.

import { basename, dirname } from 'node:path';

export const CGROUP_DRIVERS = ['systemd', 'cgroupfs'] as const;
export type CgroupDriver = (typeof CGROUP_DRIVERS)[number];

/** The kernel's PATH_MAX. */
const MAX_CGROUP_PATH_LENGTH = 4096;
/** systemd's own limit. A slice's path grows with the square of its name. */
const MAX_SLICE_NAME_LENGTH = 255;

const CONTAINER_NAME = /^(?:cri-containerd-|crio-|docker-|[^:]+\.slice:[\w-]+:)?([\da-f]{64})(?:\.scope)?$/;
const POD_NAME = /^pod([\da-f-]{32,36})$|^(?:.+-)?kubepods-(?:\w+-)?pod([\da-f_]{32,36})\.slice$/;

/** The container or sandbox that a cgroup is named after. CRI-O's `crio-conmon-ID` is neither. */
export function containerIdOfName(name: string): string | undefined {
  if (name.length > MAX_CGROUP_PATH_LENGTH) return undefined;
  return CONTAINER_NAME.exec(name)?.[1];
}

/** The UID of the pod that a cgroup is named after. systemd spells its dashes as underscores. */
export function podUidOfName(name: string): string | undefined {
  if (name.length > MAX_CGROUP_PATH_LENGTH) return undefined;
  const match = POD_NAME.exec(name);
  return match?.[1] ?? match?.[2]?.replaceAll('_', '-');
}

/**
 * As `podUidOfName`, for a UID of any shape, which a static pod may have. Only its place tells such a pod's cgroup from
 * one like Talos's `podruntime`. systemd's underscores are dashes: kubelet panics on a UID with an underscore.
 */
export function podUidOfPath(path: string): string | undefined {
  const name = basename(path);
  if (name.length > MAX_CGROUP_PATH_LENGTH) return undefined;
  const slice = /(?:^|-)kubepods-(?:burstable-|besteffort-)?pod([^-]+)\.slice$/.exec(name)?.[1];
  if (slice !== undefined) return slice.replaceAll('_', '-');
  const isInKubepods = /\/kubepods(?:\/burstable|\/besteffort)?$/.test(dirname(path));
  return (isInKubepods ? /^pod(.+)$/.exec(name)?.[1] : undefined) ?? podUidOfName(name);
}

/** Whether a cgroup is named after this pod, wherever it lies. */
export function isNamedAfterPod(path: string, uid: string): boolean {
  const name = basename(path);
  return name === `pod${uid}` || name.endsWith(`-pod${uid.replaceAll('-', '_')}.slice`);
}

/** The driver that spells a pod's or a container's cgroup like this. */
export function driverOfPath(path: string): CgroupDriver {
  return /\.(slice|scope)$/.test(path) ? 'systemd' : 'cgroupfs';
}

/** The path that an OCI `cgroupsPath` stands for, or `undefined` if it is relative, leaves the tree or cannot exist. */
export function expandRuntimePath(cgroupsPath: string): string | undefined {
  if (cgroupsPath.length > MAX_CGROUP_PATH_LENGTH || cgroupsPath.includes('\0')) return undefined;
  const [slice = '', prefix, name, ...rest] = cgroupsPath.split(':');
  let path = cgroupsPath;
  if (prefix !== undefined && name !== undefined && rest.length === 0 && slice.endsWith('.slice')) {
    if (!slice.startsWith('/') && slice.length > MAX_SLICE_NAME_LENGTH) return undefined;
    path = `${slice.startsWith('/') ? slice : expandSlice(slice)}/${prefix}-${name}.scope`;
  }
  if (path.length > MAX_CGROUP_PATH_LENGTH) return undefined;
  return path.startsWith('/') && !path.split('/').includes('..') ? path : undefined;
}

/** Each dash is a level: `a-b.slice` lies in `a.slice`. `-.slice` is the root. */
function expandSlice(slice: string): string {
  if (slice === '-.slice') return '';
  const parts = slice.slice(0, -'.slice'.length).split('-');
  return parts.map((_, index) => `/${parts.slice(0, index + 1).join('-')}.slice`).join('');
}

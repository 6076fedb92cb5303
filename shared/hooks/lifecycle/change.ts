import * as z from 'zod';
import type { LinuxResources } from '../../cri/index.js';
import { RationError } from '../../service/ration-error.js';

export interface ContainerMount {
  destination: string;
  source: string;
  /** Default `bind`. */
  type?: string;
  /** Default `rbind`, `rprivate`. */
  options?: string[];
}

export interface ContainerDevice {
  path: string;
  type: 'b' | 'c';
  major: number;
  minor: number;
  fileMode?: number;
}

/** Each entry is added, or replaces the one of its name. What is left out stays as it is. */
export interface ContainerChange {
  /** The whole command line: the command, then its arguments. */
  args?: string[];
  env?: Record<string, string>;
  annotations?: Record<string, string>;
  mounts?: ContainerMount[];
  devices?: ContainerDevice[];
  resources?: LinuxResources;
}

const path = z.string().startsWith('/');
// To NRI a leading dash means removal, which it then forgets to pass on for variables and devices.
const named = z.record(z.string().regex(/^[^-=][^=]*$/), z.string());
// To a runtime, zero and the empty string mean no change.
const positive = z.int().positive();
const orUnlimited = z.union([positive, z.literal(-1)]);
const list = z.string().regex(/^\d[\d,-]*$/);

const changeSchema: z.ZodType<ContainerChange> = z
  .strictObject({
    args: z.array(z.string()).refine(([command]) => Boolean(command), 'it must begin with the command'),
    env: named,
    annotations: named,
    mounts: z.array(
      z.strictObject({
        destination: path,
        source: z.string().min(1),
        type: z.string().optional(),
        options: z.array(z.string()).optional(),
      }),
    ),
    devices: z.array(
      z.strictObject({
        path,
        type: z.enum(['b', 'c']),
        major: z.int().nonnegative(),
        minor: z.int().nonnegative(),
        fileMode: z.int().min(0).max(0o777).optional(),
      }),
    ),
    resources: z
      .strictObject({
        cpuPeriod: positive,
        cpuQuota: orUnlimited,
        cpuShares: positive,
        cpusetCpus: list,
        cpusetMems: list,
        memoryLimitInBytes: orUnlimited,
        memorySwapLimitInBytes: orUnlimited,
        unified: z.record(z.string(), z.string()),
      })
      .partial(),
  })
  .partial();

/** Gives a checked copy. */
export function parseChange(change: ContainerChange): ContainerChange {
  if ('labels' in change) throw new RationError('unsupported', 'NRI cannot change labels');
  if ('command' in change) throw new RationError('unsupported', 'the command goes first in args');
  const parsed = changeSchema.safeParse(change);
  if (parsed.success) return parsed.data;
  throw new RationError('invalid', z.prettifyError(parsed.error).replace(/\s+/g, ' '));
}

/** Cuts a change into the smallest parts that a controller can own, by name. */
export function partsOf(change: ContainerChange): Map<string, ContainerChange> {
  const { args, env = {}, annotations = {}, mounts = [], devices = [] } = change;
  const { unified = {}, ...scalars } = change.resources ?? {};
  const parts = new Map<string, ContainerChange>();
  if (args) parts.set('args', { args });
  for (const [key, value] of Object.entries(env)) parts.set(`variable ${key}`, { env: { [key]: value } });
  for (const [key, value] of Object.entries(annotations))
    parts.set(`annotation ${key}`, { annotations: { [key]: value } });
  for (const mount of mounts) parts.set(`mount ${mount.destination}`, { mounts: [mount] });
  for (const device of devices) parts.set(`device ${device.path}`, { devices: [device] });
  for (const [key, value] of Object.entries<unknown>(scalars))
    if (value !== undefined) parts.set(key, { resources: { [key]: value } });
  for (const [key, value] of Object.entries(unified))
    parts.set(`unified ${key}`, { resources: { unified: { [key]: value } } });
  return parts;
}

export function joinParts(parts: Iterable<ContainerChange>): ContainerChange {
  const whole: ContainerChange = {};
  for (const { args, env, annotations, mounts, devices, resources } of parts) {
    if (args) whole.args = args;
    if (env) whole.env = { ...whole.env, ...env };
    if (annotations) whole.annotations = { ...whole.annotations, ...annotations };
    if (mounts) whole.mounts = [...(whole.mounts ?? []), ...mounts];
    if (devices) whole.devices = [...(whole.devices ?? []), ...devices];
    if (!resources) continue;
    const unified = resources.unified && { unified: { ...whole.resources?.unified, ...resources.unified } };
    whole.resources = { ...whole.resources, ...resources, ...unified };
  }
  return whole;
}

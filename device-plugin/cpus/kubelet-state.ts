import * as z from 'zod';
import { CpuSet, MAX_CPUS } from '../../shared/cgroup/cpuset.js';
import { excerpt } from '../../shared/service/excerpt.js';
import { messageOf, RationError } from '../../shared/service/ration-error.js';
import { WHOLE_POD } from './cpu-state.js';
import { checksumOfData, checksumsOf, type HashedFields } from './kubelet-checksum.js';

const MAX_KUBELET_STATE_ENTRIES = 2048;

export type KubeletEntry = { readonly cpus: CpuSet } & (
  { readonly containerId: string } | { readonly podUid: string; readonly container: string }
);

/** What a `cpu_manager_state` file holds. */
export interface KubeletState {
  /** Such as `plain v1` or `checkpoint v2`. A checkpoint's checksum has been verified. */
  readonly format: string;
  readonly policy: string;
  readonly defaultCpus: CpuSet;
  readonly entries: readonly KubeletEntry[];
}

/** Go reads the names of fields in any case, and null as absent. */
const goStruct = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.infer<z.ZodObject<Shape>>> =>
  z
    .record(z.string(), z.unknown())
    .transform((fields): unknown => {
      const named = Object.entries(fields).map(([key, value]) => [
        Object.keys(shape).find((name) => name.toLowerCase() === key.toLowerCase()) ?? key,
        value ?? undefined,
      ]);
      return Object.fromEntries(named);
    })
    .pipe(z.object(shape));

const strings = z.record(z.string(), z.string());
const envelope = goStruct({ data: z.string().optional(), dataChecksum: z.number().optional() });
const content = goStruct({
  policyName: z.string(),
  defaultCpuSet: z.string(),
  entries: z.record(z.string(), z.union([z.string(), strings])).default({}),
  podEntries: z.record(z.string(), goStruct({ cpuSet: z.string() })).default({}),
  checksum: z.number().default(0),
});

/** Reads any of kubelet's formats, none of which names its version. Throws `corrupt`, naming `path`. */
export function parseKubeletState(text: string, path: string): KubeletState {
  try {
    return parse(text);
  } catch (cause) {
    const why = cause instanceof z.ZodError ? z.prettifyError(cause).replace(/\s+/g, ' ') : messageOf(cause);
    const message = `${path} is corrupt, or in a format of kubelet's that is not known: ${excerpt(why, 300)}`;
    throw new RationError('corrupt', message, { cause });
  }
}

function parse(text: string): KubeletState {
  if (text.trim() === '') throw new Error('it is empty');
  const outer: unknown = JSON.parse(text);
  const { data, dataChecksum = 0 } = envelope.parse(outer);
  // Beside `data` is an older form of the state, which only a kubelet that is rolled back reads.
  if (data !== undefined) verify(dataChecksum, [checksumOfData(data)]);
  const { checksum, ...rest } = content.parse(data === undefined ? outer : JSON.parse(data));
  const fields = fieldsOf(rest);
  const entries = entriesOf(fields);
  const format = data === undefined ? verifiedFormat(checksum, fields) : 'checkpoint v4';
  return { format, policy: fields.policyName, defaultCpus: CpuSet.parse(fields.defaultCpuSet), entries };
}

function fieldsOf({ entries, podEntries, ...rest }: Omit<z.infer<typeof content>, 'checksum'>): HashedFields {
  const [byContainerId, byPod]: [Record<string, string>, Record<string, Record<string, string>>] = [{}, {}];
  for (const [key, value] of Object.entries(entries)) {
    if (typeof value === 'string') byContainerId[key] = value;
    else byPod[key] = value;
  }
  const wholePods = Object.fromEntries(Object.entries(podEntries).map(([uid, { cpuSet }]) => [uid, cpuSet]));
  if (has(byContainerId) && (has(byPod) || has(wholePods)))
    throw new Error('it has entries both by ID and by pod');
  return { ...rest, byContainerId, byPod, wholePods };
}

function entriesOf({ byContainerId, byPod, wholePods }: HashedFields): KubeletEntry[] {
  const listed = [
    ...Object.entries(byContainerId).map(([containerId, list]) => ({ containerId, list })),
    ...Object.entries(byPod).flatMap(([podUid, containers]) =>
      Object.entries(containers).map(([container, list]) => ({ podUid, container, list })),
    ),
    ...Object.entries(wholePods).map(([podUid, list]) => ({ podUid, container: WHOLE_POD, list })),
  ];
  if (listed.length > MAX_KUBELET_STATE_ENTRIES)
    throw new Error(`it has over ${MAX_KUBELET_STATE_ENTRIES} entries`);
  const entries = listed.map(({ list, ...owner }) => ({ ...owner, cpus: CpuSet.parse(list) }));
  // The checksum spells out each CPU of a whole pod.
  if (entries.reduce((sum, { cpus }) => sum + cpus.size, 0) > 16 * MAX_CPUS)
    throw new Error('it lists too many CPUs');
  return entries;
}

/** As in kubelet, a checksum of 0 is none, which only the two oldest formats may have. */
function verifiedFormat(checksum: number, fields: HashedFields): string {
  const byPod = has(fields.wholePods) ? ([3] as const) : ([2, 3] as const);
  const isEmpty = !has(fields.byContainerId) && !has(fields.byPod) && !has(fields.wholePods);
  const versions = has(fields.byContainerId) ? ([1] as const) : isEmpty ? ([2, 3, 1] as const) : byPod;
  if (checksum === 0 && versions[0] !== 3) return `plain v${versions[0]}`;
  const sums = versions.map((version) => checksumsOf(version, fields));
  verify(checksum, sums.flat());
  return `checkpoint v${versions[sums.findIndex((each) => each.includes(checksum))] ?? ''}`;
}

function verify(stated: number, computed: readonly number[]): void {
  if (!computed.includes(stated))
    throw new Error(`its checksum is ${stated}, and its content gives ${computed[0] ?? ''}`);
}

const has = (map: object): boolean => Object.keys(map).length > 0;

import { basename, dirname } from 'node:path';
import { formatIoValue, type LimitStatus, loadBlkioStatus, type PodStatus } from '../blkio-sidecar/index.js';
import { hooksLines } from './hooks-lines.js';
import { renderReservedDisks } from './reserved-disks-table.js';
import { printable, renderTable } from './table.js';

const HEADER = ['POD', 'VOLUME', 'DEVICE', 'LIMIT', 'WANTED', 'ACTUAL', 'STATE', 'DECIDED BY'];
const RESERVED_HEADER = ['POD', 'VOLUME', 'DISK', 'RESERVED', 'WANTED', 'ACTUAL', 'STATE', 'DECIDED BY'];

export async function renderBlkioStatus(status: unknown): Promise<string> {
  const { blkioStatusSchema } = await loadBlkioStatus();
  const {
    cgroupVersion,
    drivers,
    caveats,
    hooks,
    pods,
    reservedDisks = [],
  } = blkioStatusSchema.parse(status);
  const rows = pods.flatMap(rowsOf);
  const reserved = pods.flatMap(reservationRowsOf);
  const cgroups = pods.filter((pod) => pod.cgroups.length > 0).map((pod) => [labelOf(pod), cgroupsOf(pod)]);
  const tree = cgroupVersion === null ? 'no io controller' : `cgroup v${cgroupVersion}`;
  return [
    [
      `${tree}; drivers: ${drivers.join(', ') || 'all'}`,
      ...caveats.map((caveat) => `note: ${caveat}`),
      ...hooksLines(hooks),
    ].join('\n'),
    rows.length > 0 ? renderTable(HEADER, rows) : 'No volume has an IO limit.',
    reserved.length > 0 ? renderTable(RESERVED_HEADER, reserved) : '',
    renderReservedDisks(reservedDisks),
    cgroups.length > 0 ? renderTable(['POD', 'CGROUP'], cgroups) : '',
    pods.flatMap(remarksOf).map(printable).join('\n'),
  ]
    .filter(Boolean)
    .join('\n\n');
}

function labelOf({ namespace, name }: PodStatus): string {
  return `${namespace}/${name}`;
}

function rowsOf(pod: PodStatus): string[][] {
  return pod.volumes.flatMap(({ name, devices, limits }) =>
    limits.map((limit) => [
      ...[labelOf(pod), name, devices.join(',') || '-', limit.key],
      ...[amountOf(limit.wanted, limit), amountOf(limit.actual, limit), limit.state, limit.source],
    ]),
  );
}

function reservationRowsOf(pod: PodStatus): string[][] {
  return (pod.reservations ?? []).map((each) => [
    ...[labelOf(pod), each.volume, each.disks.join(',') || '-', each.key],
    ...[amountOf(each.wanted, each), amountOf(each.actual, each), each.state, each.source],
  ]);
}

function amountOf(amount: string | null, { key }: Pick<LimitStatus, 'key'>): string {
  if (amount === null) return '-';
  return amount === 'unlimited' ? amount : formatIoValue(BigInt(amount), key);
}

/** On v1 a pod has many, side by side. The JSON output lists each in full. */
function cgroupsOf({ cgroups }: PodStatus): string {
  const [first = ''] = cgroups;
  if (cgroups.length === 1) return first;
  const parent = dirname(first);
  if (!cgroups.every((dir) => dirname(dir) === parent)) return cgroups.join(' ');
  return `${parent}/{${cgroups.map((dir) => basename(dir).replace(/([\da-f]{12})[\da-f]{52}/, '$1…')).join(',')}}`;
}

function sharingOf({ key, shares }: LimitStatus): string[] {
  return shares ? [`${key} is divided by demand; ACTUAL is the sum of this pod's shares now`] : [];
}

function remarksOf(pod: PodStatus): string[] {
  return [
    ...pod.problems.map(({ state, message }) => `${labelOf(pod)}: ${state}: ${message}`),
    ...(pod.reservations ?? [])
      .filter(({ message }) => message !== '')
      .map(
        ({ volume, key, state, message }) =>
          `${labelOf(pod)} ${volume}: reserved-${key}: ${state}: ${message}`,
      ),
    ...pod.volumes.flatMap(({ name, state, message, notes, escapes = [], limits }) => [
      ...(state === 'applied' ? [] : [`${labelOf(pod)} ${name}: ${state}: ${message}`]),
      ...[...notes, ...escapes.map((each) => each.message), ...limits.flatMap(sharingOf)].map(
        (note) => `${labelOf(pod)} ${name}: note: ${note}`,
      ),
    ]),
  ];
}

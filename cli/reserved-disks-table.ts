import { formatIoValue, type ReservedDisk } from '../blkio-sidecar/index.js';
import { IO_KEYS } from '../shared/cgroup/io-throttle.js';
import { printable, renderTable } from './table.js';

const HEADER = ['DISK', 'RESERVED', 'STATE', ...IO_KEYS.map((key) => `DISK-${key.toUpperCase()}`)];

/** Empty if no disk has a reservation. */
export function renderReservedDisks(disks: readonly ReservedDisk[]): string {
  if (disks.length === 0) return '';
  const remarks = disks.flatMap(({ name, state, message, notes }) => [
    ...(state === 'applied' ? [] : [`${name}: ${state}: ${message}`]),
    ...notes.map((note) => `${name}: note: ${note}`),
  ]);
  return [renderTable(HEADER, disks.map(rowOf)), ...remarks.map(printable)].join('\n');
}

function rowOf({ name, device, reserved, reservable, state, capacity }: ReservedDisk): string[] {
  const percent = (part: number): string => `${Math.round(100 * part)}%`;
  return [
    ...[`${name} (${device})`, `${percent(reserved)} of at most ${percent(reservable)}`, state],
    ...IO_KEYS.map((key) => (capacity[key] === undefined ? '-' : formatIoValue(BigInt(capacity[key]), key))),
  ];
}

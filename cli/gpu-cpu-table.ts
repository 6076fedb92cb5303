import type { CpuStatus } from '../device-plugin/index.js';
import { hooksLines } from './hooks-lines.js';
import { printable, renderTable } from './table.js';

/** The CPU policy's part of `ration status`. Empty if it is off and no pod asks for it. */
export function renderCpuStatus({ policy, pods, exclusive }: CpuStatus): string {
  if (!exclusive && pods.length === 0) return '';
  const sets = exclusive ? `  default ${exclusive.defaultCpus}  reserved ${exclusive.reservedCpus}` : '';
  const rows = pods.map(({ namespace, pod, podUid, state, reason, message }) => [
    pod ? `${namespace}/${pod}` : podUid,
    state,
    reason,
    message,
  ]);
  const body = [
    ...(exclusive?.numaNodes ?? []).map(
      ({ id, cpus, freeCount }) => `NUMA node ${id}: CPUs ${cpus}, ${freeCount} free to pin`,
    ),
    ...(rows.length > 0 ? renderTable(['POD', 'STATE', 'REASON', 'MESSAGE'], rows).split('\n') : []),
    ...(exclusive?.strays ?? []).map(
      ({ namespace, pod, container, problem }) =>
        `${namespace}/${pod} ${container} is not on its CPUs: ${problem}`,
    ),
    ...(exclusive ? hooksLines(exclusive.hooks) : []),
  ];
  return [`CPUs  policy ${policy}${sets}`, ...body.map((line) => `  ${line}`)].map(printable).join('\n');
}

import { DEFAULT_KUBELET_ROOT } from '../lab/layout.ts';

const code = (text) => `\`${text}\``;

function folders({ noexec = [], kubeletRoot = DEFAULT_KUBELET_ROOT }) {
  if (noexec.length > 0) return `noexec ${noexec.map(code).join(', ')}`;
  return kubeletRoot === DEFAULT_KUBELET_ROOT ? '' : `kubelet in ${code(kubeletRoot)}`;
}

/** The results of `runRow`, by row, as a Markdown table. */
export function markdownTable(results) {
  const header = ['Row', 'Kubernetes', 'Runtime', 'OCI runtime', 'cgroups', 'Folders', 'Result'];
  const rows = Object.entries(results).map(([name, { status, facts = {}, failed }]) => [
    code(name),
    ...[facts.kubernetes, facts.runtime, facts.ociRuntime, facts.cgroups].map((fact) => fact ?? '?'),
    folders(facts),
    status === 0 ? 'passed' : `failed: ${failed ?? `exit status ${status}`}`,
  ]);
  const widths = header.map((_, i) => Math.max(...[header, ...rows].map((cells) => cells[i].length)));
  return [header, widths.map((width) => '-'.repeat(width)), ...rows]
    .map((cells) => `| ${cells.map((cell, i) => cell.padEnd(widths[i])).join(' | ')} |`)
    .join('\n');
}

import { type Command, Option } from 'commander';
import {
  cpuStatePath,
  type KubeletState,
  loadCpuStateImport,
  loadCpuStateReader,
} from '../device-plugin/index.js';
import { RationError } from '../shared/service/ration-error.js';
import { criEndpointFlag, flag, stateDirFlag } from './flags.js';
import { printable, renderTable } from './table.js';

interface CpuStateFlags {
  import?: true;
  stateDir: string;
  criEndpoint?: string;
  output: string;
}

export function addCpuStateCommand(program: Command): void {
  const command = program
    .command('cpu-state')
    .description("show a CPU state file, kubelet's or the GPU agent's")
    .argument('<file>', 'such as /var/lib/kubelet/cpu_manager_state')
    // It has no variable: one that lingered would turn a read into a write.
    .addOption(new Option('--import', "adopt kubelet's entries into the GPU agent's state"))
    .addOption(stateDirFlag())
    .addOption(criEndpointFlag())
    .addOption(
      flag('-o, --output <format>', 'for people or programs').choices(['table', 'json']).default('table'),
    )
    .action(async (file: string) => {
      const flags = command.opts<CpuStateFlags>();
      const { readAnyCpuState } = await loadCpuStateReader();
      const found = await readAnyCpuState(file);
      const shown = flags.import ? await adopt(file, found, flags) : { file, ...found };
      console.log(flags.output === 'json' ? JSON.stringify(shown, undefined, 2) : render(shown));
    });
}

async function adopt(
  file: string,
  theirs: KubeletState,
  { stateDir, criEndpoint }: CpuStateFlags,
): Promise<KubeletState & { file: string; imported: string }> {
  const { OWN_FORMAT } = await loadCpuStateReader();
  if (theirs.format === OWN_FORMAT)
    throw new RationError('invalid', `${file} is the GPU agent's own; --import takes a file of kubelet's`);
  const { adoptKubeletState } = await loadCpuStateImport();
  const { NodeLayout } = await import('../shared/node/layout.js');
  const { cri } = new NodeLayout({ criEndpoint });
  try {
    const { policy, defaultCpus, pins } = await adoptKubeletState(theirs, stateDir, cri);
    return {
      imported: file,
      file: cpuStatePath(stateDir),
      format: OWN_FORMAT,
      policy,
      defaultCpus,
      entries: pins,
    };
  } finally {
    cri.close();
  }
}

function render(state: KubeletState & { file: string; imported?: string }): string {
  const { imported, file, format, policy, defaultCpus, entries } = state;
  const facts = [
    ...(imported === undefined ? [] : [`imported  ${imported}`]),
    `file      ${file}`,
    `format    ${format}, ${format.startsWith('plain') ? 'which has no checksum' : 'checksum verified'}`,
    `policy    ${policy}`,
    `default   ${String(defaultCpus) || '(empty)'}`,
  ];
  const rows = entries.map((entry) => [
    ...('containerId' in entry ? [entry.containerId] : [entry.podUid, entry.container]),
    String(entry.cpus),
  ]);
  const owner = entries.some((entry) => 'containerId' in entry) ? ['CONTAINER ID'] : ['POD UID', 'CONTAINER'];
  const table = rows.length > 0 ? renderTable([...owner, 'CPUS'], rows) : 'No container has CPUs of its own.';
  return `${facts.map(printable).join('\n')}\n\n${table}`;
}

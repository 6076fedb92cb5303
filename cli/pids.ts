import type { Command } from 'commander';
import { containerIdPrefix } from '../shared/cri/container-id.js';
import { asUsage, criEndpointFlag } from './flags.js';

export function addPidsCommand(program: Command): void {
  const command = program
    .command('pids')
    .description("print a container's host pids, ascending, one a line")
    .argument('<container-id>', 'an ID, containerd://ID or a unique prefix', asUsage(containerIdPrefix))
    .addOption(criEndpointFlag())
    .action(async (reference: string) => {
      const { ContainerPids } = await import('../shared/cgroup/index.js');
      const { NodeLayout } = await import('../shared/node/layout.js');
      const layout = new NodeLayout(command.opts<{ criEndpoint?: string }>());
      try {
        const pids = await new ContainerPids(layout.cri, await layout.cgroups()).pidsOf(reference);
        console.log(pids.join('\n'));
      } finally {
        layout.close();
      }
    });
}

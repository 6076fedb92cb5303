import { mkdirSync } from 'node:fs';
import { run } from '../lab/command.ts';
import { startNode as startLocalNode } from '../lab/local-node.ts';
import { SUITE_SETTINGS } from '../lab/suite-node.ts';
import { ociProgram } from './programs.ts';
import { currentRow } from './run-row.ts';

/** Starts the node of a row that runs on this kernel. */
export async function startNode(paths, apiServerReady) {
  const row = currentRow();
  for (const folder of row.noexec) {
    mkdirSync(folder, { recursive: true });
    await run(['mount', '--no-mtab', '-t', 'tmpfs', '-o', 'noexec,mode=755', 'tmpfs', folder]);
  }
  return startLocalNode(paths, apiServerReady, {
    ...SUITE_SETTINGS,
    ociRuntime: ociProgram(row),
    // A starting containerd kills any container whose shim takes 5 s to answer, as one may on a starved machine.
    shimTimeout: '60s',
  });
}

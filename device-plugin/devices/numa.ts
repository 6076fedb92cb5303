import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Gpu } from './nvml-messages.js';

/**
 * The NUMA node that each GPU is attached to, by UUID. Many machines do not say. NVML's own NUMA query is
 * about something else: GPUs whose memory is a NUMA node.
 */
export async function readNumaNodes(hostRoot: string, gpus: readonly Gpu[]): Promise<Map<string, number>> {
  const nodes = new Map<string, number>();
  for (const { uuid, busId } of gpus) {
    // NVML pads the domain to eight digits, and sysfs to four.
    const address = busId.toLowerCase().replace(/^0+(?=[\da-f]{4,}:)/, '');
    const text = await readFile(join(hostRoot, 'sys/bus/pci/devices', address, 'numa_node'), 'utf8').catch(
      () => '',
    );
    if (/^\d+\s*$/.test(text)) nodes.set(uuid, Number(text));
  }
  return nodes;
}

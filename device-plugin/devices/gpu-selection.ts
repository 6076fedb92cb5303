import { hasUuidPrefix, parseUuidPrefix } from '../../shared/gpu/gpu-uuid.js';
import type { Inventory } from './nvml-messages.js';

/** Indexes, and prefixes of UUIDs. */
export type GpuSelection = readonly (number | string)[] | 'all';

/** Reads `all`, or a list such as `0,2-3,GPU-cfbd6ca2`. */
export function parseGpuSelection(text: string): GpuSelection {
  if (text.trim().toLowerCase() === 'all') return 'all';
  const entries = text.split(/[\s,]+/).filter(Boolean);
  const fix = 'write all, or a list of indexes, ranges and UUIDs as `nvidia-smi -L` shows them: 0,2-3';
  if (entries.length === 0) throw new Error(fix);
  return entries.flatMap((entry): (number | string)[] => {
    const prefix = parseUuidPrefix(entry);
    if (prefix) return [prefix];
    const [, first, last = first] = /^(\d{1,2})(?:-(\d{1,2}))?$/.exec(entry) ?? [];
    const length = Number(last) - Number(first) + 1;
    if (!(length > 0)) throw new Error(`"${entry}" names no GPU; ${fix}`);
    return Array.from({ length }, (_, offset) => Number(first) + offset);
  });
}

function names(entry: number | string, { index, uuid }: { index: number; uuid?: string }): boolean {
  return typeof entry === 'number' ? entry === index : hasUuidPrefix(uuid ?? '', entry);
}

export function isSelected(gpu: { index: number; uuid: string }, selection: GpuSelection = 'all'): boolean {
  return selection === 'all' || selection.some((entry) => names(entry, gpu));
}

/** Leaves out the GPUs that `selection` does not name. `unmatched` is what it names in vain. */
export function selectGpus(
  inventory: Inventory,
  selection: GpuSelection = 'all',
): { managed: Inventory; unmatched: (number | string)[] } {
  if (selection === 'all') return { managed: inventory, unmatched: [] };
  const gpus = inventory.gpus.filter((gpu) => isSelected(gpu, selection));
  const passedOver = inventory.gpus
    .filter((gpu) => !gpus.includes(gpu))
    .map(({ index, uuid }) => ({ index, uuid, reason: '--gpus does not name it' }));
  const leftOut = [...inventory.leftOut, ...passedOver].sort((a, b) => a.index - b.index);
  const unmatched = selection.filter((entry) => ![...gpus, ...leftOut].some((gpu) => names(entry, gpu)));
  return { managed: { ...inventory, gpus, leftOut }, unmatched };
}

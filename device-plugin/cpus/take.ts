import { CpuSet } from '../../shared/cgroup/cpuset.js';
import type { Machine } from './machine.js';

/**
 * Adds to `current` from `free` until it has `count`, or `free` runs out. It completes the cores that `current` has part of,
 * then takes whole ones, evenly from the NUMA nodes. The rest comes from the cores with the fewest free threads,
 * so that whole ones stay whole.
 */
export function takeCpus(
  { cores, nodes }: Machine,
  free: CpuSet,
  count: number,
  current = CpuSet.EMPTY,
): CpuSet {
  const siblings = CpuSet.union(cores.filter((core) => core.overlaps(current))).without(current);
  let taken = current.with(siblings.within(free).first(Math.max(0, count - current.size)));
  const fromLeastUsedNode = (candidates: readonly CpuSet[]): CpuSet | undefined =>
    nodes
      .toSorted((a, b) => taken.within(a.cpus).size - taken.within(b.cpus).size)
      .map((node) => candidates.find((core) => core.overlaps(node.cpus)))
      .find((core) => core !== undefined);

  while (taken.size < count) {
    const [left, room] = [free.without(taken), count - taken.size];
    const whole = fromLeastUsedNode(cores.filter((core) => left.contains(core) && core.size <= room));
    const pieces = whole ? [] : cores.map((core) => core.within(left)).filter((piece) => !piece.isEmpty);
    const fewest = Math.min(...pieces.map(({ size }) => size));
    const next = whole ?? fromLeastUsedNode(pieces.filter(({ size }) => size === fewest))?.first(room);
    if (!next) break;
    taken = taken.with(next);
  }
  return taken;
}

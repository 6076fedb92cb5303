import { MAX_IO_WEIGHT } from '../../shared/cgroup/io-cost.js';
import { type CgroupNode, flatten, foldersAbove } from './cgroup-tree.js';
import { USABLE } from './cost-model.js';

/** The node's services get this part of what is not reserved, and at least this part of the disk. */
const SERVICES = { ofUnreserved: 0.25, least: 0.08 };
/** What all cgroups that have never used the disk count for together, beside 1 for each that has. */
const NEWCOMERS = 0.5;
/** A cgroup with this part of the disk has a weight of at least 1. Rounding costs no more than this at each level. */
const STEP = 1 / MAX_IO_WEIGHT;

/**
 * A weight on `device` for every cgroup in the tree, so that each pod gets its part of `fractions` even if all are
 * busy. The kernel divides a disk among the busy children of each cgroup, so no neighbour may keep its default weight.
 */
export function planWeights(
  tree: readonly CgroupNode[],
  device: string,
  fractions: ReadonlyMap<string, number>,
): Map<string, number> {
  const reserved = new Map(
    [...fractions].map(([path, fraction]) => [path, fraction / USABLE + STEP * foldersAbove(path).length]),
  );
  const leaves = flatten(tree).filter(({ children }) => children.length === 0);
  const isService = ({ kind, path }: CgroupNode): boolean => kind === 'services' && !reserved.has(path);
  const [services, pods] = [leaves.filter(isService), leaves.filter((leaf) => !isService(leaf))];
  const forServices = Math.max(SERVICES.ofUnreserved * (1 - sum(reserved.values())), SERVICES.least);
  const shares = new Map([
    ...divide(forServices, services, device, reserved),
    ...divide(1 - forServices, pods, device, reserved),
  ]);

  const shareOf = ({ path, children }: CgroupNode): number => shares.get(path) ?? sum(children.map(shareOf));
  const weights = new Map<string, number>();
  for (const siblings of [tree, ...flatten(tree).map(({ children }) => children)]) {
    // With the largest at the top of the range, a new cgroup's default of 100 takes little until it has its own.
    const largest = Math.max(...siblings.map(shareOf));
    for (const node of siblings)
      weights.set(node.path, Math.max(Math.floor(MAX_IO_WEIGHT * (shareOf(node) / largest)), 1));
  }
  return weights;
}

/** Equal parts of `total` for the users of the disk, but that none gets less than it has reserved. */
function divide(
  total: number,
  leaves: readonly CgroupNode[],
  device: string,
  reserved: ReadonlyMap<string, number>,
): [path: string, share: number][] {
  const newcomers = leaves.filter(({ users }) => !users.has(device)).length;
  const claims = leaves
    .map(({ path, users }) => ({
      path,
      parts: users.get(device) ?? NEWCOMERS / newcomers,
      least: reserved.get(path) ?? 0,
    }))
    .sort((a, b) => b.least / b.parts - a.least / a.parts);
  let left = total - STEP * leaves.length;
  let partsLeft = sum(claims.map(({ parts }) => parts));
  return claims.map(({ path, parts, least }) => {
    const share = Math.max((left * parts) / partsLeft, least);
    left -= share;
    partsLeft -= parts;
    return [path, share + STEP];
  });
}

function sum(values: Iterable<number>): number {
  return [...values].reduce((total, value) => total + value, 0);
}

import { basename, dirname, join } from 'node:path';
import { type CgroupFs, podUidOfName } from '../../shared/cgroup/index.js';
import { readDeviceCounts } from '../../shared/cgroup/device-counts.js';
import { readIoWeights } from '../../shared/cgroup/io-cost.js';
import { ignoring } from '../../shared/service/index.js';

/** kubelet's own cgroups, under either driver. */
const POD_FOLDER = /(^|\/|-)kubepods([/-](burstable|besteffort))?(\.slice)?$/;

/** A cgroup that competes for disks. */
export interface CgroupNode {
  /** From the root of the tree. */
  path: string;
  /** A folder lies above pods. Whatever is neither holds the node's services. */
  kind: 'folder' | 'pod' | 'services';
  /** Of a folder. */
  children: CgroupNode[];
  /** By disk, how many pods or services in it have done IO there. */
  users: Map<string, number>;
  /** By disk. */
  weights: Map<string, number>;
}

/** The cgroups between `path` and the root. */
export function foldersAbove(path: string): string[] {
  const parent = dirname(path);
  return parent === dirname(parent) ? [] : [...foldersAbove(parent), parent];
}

export function flatten(nodes: readonly CgroupNode[]): CgroupNode[] {
  return nodes.flatMap((node) => [node, ...flatten(node.children)]);
}

/**
 * The cgroups below `root`, down to the pods. `folders` are those known to lie above pods. A cgroup without `io.weight`
 * is left out, since the kernel charges its IO to its parent.
 */
export function readCgroupTree(
  fs: CgroupFs,
  root: string,
  folders: ReadonlySet<string>,
): Promise<CgroupNode[]> {
  const readNode = async (path: string): Promise<CgroupNode> => {
    const dir = join(root, path);
    const weights = await readIoWeights(fs, dir);
    if (folders.has(path) || POD_FOLDER.test(path))
      return { path, kind: 'folder', children: await readBelow(path), users: new Map(), weights };
    const kind = podUidOfName(basename(path)) === undefined ? 'services' : 'pod';
    const users = new Map((await disksUsedBy(fs, dir)).map((disk) => [disk, 0]));
    if (kind === 'services' && users.size > 0) {
      for (const child of await fs.children(dir))
        for (const disk of await disksUsedBy(fs, child)) users.set(disk, (users.get(disk) ?? 0) + 1);
    }
    for (const [disk, count] of users) users.set(disk, Math.max(count, 1));
    return { path, kind, children: [], users, weights };
  };
  const readBelow = async (path: string): Promise<CgroupNode[]> => {
    const nodes: CgroupNode[] = [];
    for (const dir of (await fs.children(join(root, path))).sort()) {
      const node = await readNode(join(path, basename(dir))).catch(ignoring('not-found'));
      if (node) nodes.push(node);
    }
    return nodes;
  };
  return readBelow('/');
}

async function disksUsedBy(fs: CgroupFs, dir: string): Promise<string[]> {
  const counts = (await readDeviceCounts(fs, dir, 'io.stat').catch(ignoring('not-found'))) ?? [];
  const used = counts.filter(({ name, digits }) => (name === 'rios' || name === 'wios') && digits !== '0');
  return [...new Set(used.map(({ device }) => device))];
}

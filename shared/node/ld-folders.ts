import { basename, dirname, join, resolve } from 'node:path';
import type { FileTree } from './driver-libraries-tree.js';

const CACHE = '/etc/ld.so.cache';
const CONFIGURATION = '/etc/ld.so.conf';
const MAX_CACHE_BYTES = 8 * 2 ** 20;
const MAX_CONFIGURATION_BYTES = 2 ** 16;
const MAX_CONFIGURATIONS = 256;

/** A folder, and the file that names it. Both are paths within the tree. */
export interface LinkerFolder {
  readonly folder: string;
  readonly namedBy: string;
}

/** Where a system's dynamic linker would look for libraries whose names match `library`, in its order. */
export async function linkerFolders(tree: FileTree, library: RegExp): Promise<LinkerFolder[]> {
  // In each of glibc's formats a path is a C string, so the tables need no parsing.
  const strings = (await tree.read(CACHE, MAX_CACHE_BYTES)).toString().split('\0');
  const cached = strings
    .filter((path) => path.startsWith('/') && library.test(basename(path)))
    .map((path) => ({ folder: dirname(path), namedBy: CACHE }));
  return [...cached, ...(await configuredIn(tree, CONFIGURATION, new Set()))];
}

async function configuredIn(tree: FileTree, file: string, seen: Set<string>): Promise<LinkerFolder[]> {
  if (seen.has(file) || seen.add(file).size > MAX_CONFIGURATIONS) return [];
  const text = (await tree.read(file, MAX_CONFIGURATION_BYTES)).toString();
  const found: LinkerFolder[] = [];
  for (const line of text.split('\n').map((each) => each.replace(/#.*/, '').trim())) {
    if (line.startsWith('/')) found.push({ folder: resolve(line), namedBy: file });
    const [word, ...patterns] = line.split(/\s+/);
    if (word !== 'include') continue;
    for (const pattern of patterns) {
      for (const included of await expand(tree, resolve(dirname(file), pattern)))
        found.push(...(await configuredIn(tree, included, seen)));
    }
  }
  return found;
}

/** The files that a pattern with `*` or `?` in its last part matches, sorted. */
async function expand(tree: FileTree, pattern: string): Promise<string[]> {
  const source = basename(pattern)
    .replace(/[^\w*?]/g, '\\$&')
    .replace(/\*+/g, '.*')
    .replaceAll('?', '.');
  const matcher = RegExp(`^${source}$`);
  const names = await tree.names(dirname(pattern));
  return names.filter((name) => matcher.test(name)).map((name) => join(dirname(pattern), name));
}

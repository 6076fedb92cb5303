// What the hook reads and writes, made and read without its code.
import { execFileSync } from 'node:child_process';
import { lstatSync, readlinkSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';

const [HEADER, ENTRY] = [48, 24];

/** A linker cache with these libraries, in this order. */
export function cacheOf(paths) {
  const table = Buffer.alloc(HEADER + ENTRY * paths.length);
  table.write('glibc-ld.so.cache1.1');
  table.writeUInt32LE(paths.length, 20);
  let end = table.length;
  for (const [index, path] of paths.entries()) {
    const words = [0x303, end + path.length - basename(path).length, end];
    for (const [word, value] of words.entries())
      table.writeUInt32LE(value, HEADER + ENTRY * index + 4 * word);
    end += path.length + 1;
  }
  return Buffer.concat([table, Buffer.from(paths.map((path) => `${path}\0`).join(''))]);
}

export function pathsInCache(cache) {
  return Array.from({ length: cache.readUInt32LE(20) }, (_, index) => {
    const start = cache.readUInt32LE(HEADER + ENTRY * index + 8);
    return cache.toString('utf8', start, cache.indexOf(0, start));
  });
}

/** The functions that a library defines, as binutils sees them. */
export function functionsOf(library) {
  const table = execFileSync('readelf', ['--dyn-syms', '--wide', library], {
    encoding: 'utf8',
    maxBuffer: 2 ** 26,
  });
  return [...new Set([...table.matchAll(/ FUNC +\w+ +\w+ +\d+ +([^\s@]+)/g)].map(([, name]) => name))];
}

/** As `realpath` in a container with this root. Undefined if the path leads to nothing. */
export function realPathIn(root, path) {
  const folder = path === '/' ? '/' : realPathIn(root, dirname(path));
  const next = folder && join(folder, basename(path));
  const stats = next && lstatSync(join(root, next), { throwIfNoEntry: false });
  if (!stats) return undefined;
  return stats.isSymbolicLink() ? realPathIn(root, resolve(folder, readlinkSync(join(root, next)))) : next;
}

import type { ContainerRoot } from './container-root.js';
import {
  EMPTY_CACHE,
  formatCache,
  type LdCache,
  MAX_CACHE_BYTES,
  parseCache,
  withLibrariesFirst,
} from './ld-cache.js';

const CACHE = '/etc/ld.so.cache';
/** It has links to the driver and nothing else, so searching it first reorders no other library. */
export const DRIVER_FOLDER = '/usr/lib/kube-ration';
/** For when the container runs ldconfig, as package managers do. It sorts ahead of `00-` and `000_`. */
const CONFIGURATION = '/etc/ld.so.conf.d/0-kube-ration.conf';

/** The file in the container behind each name by which a program may ask for a library. */
export type Libraries = ReadonlyMap<string, string>;

/** The libraries in the image's cache. A damaged one has none; `addDriverEntries` reports it. */
export function cachedPaths(root: ContainerRoot): string[] {
  try {
    return readCache(root).entries.map(({ path }) => Buffer.from(path, 'latin1').toString());
  } catch {
    return [];
  }
}

/** Makes the container's dynamic linker prefer `libraries`. */
export function addDriverEntries(root: ContainerRoot, libraries: Libraries): void {
  const cache = withLibrariesFirst(readCache(root), DRIVER_FOLDER, [...libraries.keys()]);
  for (const [name, file] of libraries) root.link(`${DRIVER_FOLDER}/${name}`, file);
  root.write(CACHE, formatCache(cache));
  root.write(CONFIGURATION, `${DRIVER_FOLDER}\n`);
}

function readCache(root: ContainerRoot): LdCache {
  try {
    const file = root.read(CACHE, MAX_CACHE_BYTES);
    return file?.length ? parseCache(file) : EMPTY_CACHE;
  } catch (cause) {
    throw new Error(
      `cannot read the image's ${CACHE}: ${cause instanceof Error ? cause.message : String(cause)}`,
      { cause },
    );
  }
}

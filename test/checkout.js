// What the build and the linter need to skip work that is done. It may import nothing but Node itself.
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));

/** A folder for caches, which goes when the dependencies are installed anew. */
export function cacheFolder(name) {
  const folder = join(ROOT, 'node_modules/.cache/kube-ration', name);
  mkdirSync(folder, { recursive: true });
  return folder;
}

/** The checkout's files, `dist/` included, as paths from its root. */
export function listFiles(folder = '') {
  return readdirSync(join(ROOT, folder), { withFileTypes: true })
    .filter(({ name }) => name !== 'node_modules' && name !== '.git')
    .flatMap((entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return listFiles(path);
      return entry.isFile() ? path : [];
    })
    .sort();
}

/** Changes with the name or content of any of `files`, with Node, and with the installed packages. */
export function digest(files) {
  const hash = createHash('sha256').update(process.version);
  for (const file of ['package-lock.json', ...files]) {
    const content = readFileSync(join(ROOT, file));
    hash.update(`${file}\0${content.length}\0`).update(content);
  }
  return hash.digest('hex');
}

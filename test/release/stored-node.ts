import { chmodSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const STORED = fileURLToPath(new URL('stored', import.meta.url));
/** Stands for the fake node's folder in stored/. */
export const ROOT = '/NODE';

/** The release's copies of its stand-ins, linker hook and Node. Only their paths are stored. */
export const isProgram = (path) => /^state\/gpu\/(stand-ins|hooks)\//.test(path);

export const storedJson = (path) => JSON.parse(readFileSync(join(STORED, path), 'utf8'));

/** Each path that the release left on the node, with its mode. A folder's ends in a slash. */
export const storedLayout = () =>
  [...readFileSync(join(STORED, 'layout.txt'), 'utf8').matchAll(/^(\d+) (.*)$/gm)].map(([, mode, path]) => ({
    path,
    mode: parseInt(mode, 8),
  }));

/** Gives a fake node the release's files, but for those that match `without`, and its pods. Gives those by name. */
export function restore(node, without) {
  for (const { path, mode } of storedLayout().filter(({ path }) => !without?.test(path))) {
    const [source, target] = [join(STORED, 'node', path), join(node.dir, path)];
    if (path.endsWith('/')) mkdirSync(target, { recursive: true });
    else if (path.startsWith('cdi/'))
      writeFileSync(target, readFileSync(source, 'utf8').replaceAll(ROOT, node.dir));
    else writeFileSync(target, existsSync(source) ? readFileSync(source) : '');
    chmodSync(target, mode);
  }
  const objects = storedJson('objects.json').map((object) => node.api.put(object));
  return Object.fromEntries(
    objects.filter(({ kind }) => kind === 'Pod').map((pod) => [pod.metadata.name, pod]),
  );
}

import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { renameSync, rmSync, statSync, utimesSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

/** One for each user, since some suites run as root. */
const CACHE = fileURLToPath(new URL(`../node_modules/.cache/ration-cc-${process.getuid()}`, import.meta.url));
const UNUSED_MS = 7 * 24 * 3600_000;
/** `#include "FILE"` in C, and a relative import in TypeScript. */
const DEPENDENCY = /^#include "(.+)"|from '(\..+)\.[jt]s';$/gm;

let compiler;
function compilerVersion() {
  try {
    return (compiler ??= execFileSync('cc', ['--version'], { encoding: 'utf8' }));
  } catch (cause) {
    throw cause.code === 'ENOENT' ? new Error('there is no `cc`; install a C compiler', { cause }) : cause;
  }
}

/** The text of each source, and of all that it includes or imports. */
function textsOf(sources) {
  const paths = new Set(sources.map((source) => (source instanceof URL ? fileURLToPath(source) : source)));
  const texts = [];
  for (const path of paths) {
    const text = readFileSync(path, 'utf8');
    texts.push(text);
    for (const [, header, module] of text.matchAll(DEPENDENCY))
      paths.add(resolve(dirname(path), header ?? `${module}.ts`));
  }
  return texts;
}

async function lock(path) {
  const { tryLock } = await import('../shared/checkpoint/file-lock.ts');
  for (;;) {
    const held = await tryLock(path);
    if (held) return held;
    await sleep(50);
  }
}

function removeUnused(cache) {
  for (const path of readdirSync(cache).map((name) => join(cache, name))) {
    if (Date.now() - statSync(path, { throwIfNoEntry: false })?.mtimeMs > UNUSED_MS)
      rmSync(path, { recursive: true, force: true });
  }
}

/**
 * Gives a folder that `build(folder)` has filled, in this run or an earlier one, with the same `sources`, `flags`
 * and compiler. Processes that ask at once share one build. Callers must not write to the folder.
 */
export async function cachedBuild({ sources, flags, cache = CACHE }, build) {
  const inputs = JSON.stringify([compilerVersion(), process.arch, flags, textsOf(sources)]);
  const entry = join(cache, createHash('sha256').update(inputs).digest('hex').slice(0, 32));
  if (!existsSync(entry)) {
    mkdirSync(cache, { recursive: true });
    removeUnused(cache);
    const held = await lock(`${entry}.lock`);
    const partial = mkdtempSync(`${entry}.`);
    try {
      if (!existsSync(entry)) {
        await build(partial);
        renameSync(partial, entry);
      }
    } finally {
      rmSync(partial, { recursive: true, force: true });
      await held.close();
    }
  }
  utimesSync(entry, new Date(), new Date());
  return entry;
}

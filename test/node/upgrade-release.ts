import { cpSync, mkdtempSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { cached } from '../lab/cache.ts';
import { attempt, run } from '../lab/command.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';

/** Release 0.1.0. */
const COMMIT = '9a7014d8da0f65e645484ddc2b01c22329127a1b';
const PARTS = ['shared', 'device-plugin', 'blkio-sidecar', 'monitor', 'cli'];

const linkPackages = (dir) => symlinkSync(join(PROJECT_ROOT, 'node_modules'), join(dir, 'node_modules'));

/** The release's `npm run build`, with this checkout's packages, and esbuild in place of the slower tsc. */
async function buildRelease(entry, work) {
  const archive = join(work, 'release.tar');
  const { status, stderr } = await attempt(['git', 'archive', '--output', archive, COMMIT], {
    cwd: PROJECT_ROOT,
  });
  if (status !== 0) {
    const fix = 'it needs a git clone with full history, so in a shallow one run `git fetch --unshallow`';
    throw new Error(
      `cannot take the release, commit ${COMMIT}, from git: ${fix}. git says: ${stderr.trim()}`,
    );
  }
  await run(['tar', '-xf', archive], { cwd: work });
  linkPackages(work);
  const entryPoints = PARTS.flatMap((part) =>
    readdirSync(join(work, part), { recursive: true }).flatMap((file) =>
      file.endsWith('.ts') ? join(part, file) : [],
    ),
  );
  await build({
    absWorkingDir: work,
    entryPoints,
    outdir: 'dist',
    outbase: '.',
    target: 'node20',
    logLevel: 'error',
  });
  await Promise.all([
    run([process.execPath, 'image/bundle.js'], { cwd: work }),
    run(
      [process.execPath, 'dist/device-plugin/native/build-main.js', 'device-plugin/native', 'dist/native'],
      { cwd: work },
    ),
  ]);
  for (const path of ['dist', 'proto', 'package.json'])
    cpSync(join(work, path), join(entry, path), { recursive: true });
}

/** Installs the built release in the lab, and gives its folder. */
export async function installRelease(lab) {
  const dir = mkdtempSync(join(lab.scratch, 'release-'));
  // Checkouts share the cache, so its entry links to no checkout's packages.
  cpSync(await cached(`release-${COMMIT.slice(0, 7)}`, buildRelease), dir, { recursive: true });
  linkPackages(dir);
  return dir;
}

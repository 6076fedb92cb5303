// Joins the compiled `ration` program and its libraries into a few files in dist/bundle/. Loading several hundred
// modules one by one would slow each start. Each command still loads only its own part.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const CHECKOUT = fileURLToPath(new URL('..', import.meta.url));
const DIST = join(CHECKOUT, 'dist');
const BUNDLE = join(DIST, 'bundle');

const ownFiles = {
  name: 'own-files',
  setup(bundler) {
    // koffi has a binary of its own.
    bundler.onResolve({ filter: /^koffi$/ }, () => ({ external: true }));
    // Modules find the stand-ins, the linker hook and NVML's program from where they were compiled to.
    bundler.onLoad({ filter: /\.js$/ }, ({ path }) => {
      if (!path.startsWith(DIST + sep)) return undefined;
      const url = `new URL(${JSON.stringify(relative(BUNDLE, path))}, import.meta.url).href`;
      return { contents: readFileSync(path, 'utf8').replaceAll('import.meta.url', url) };
    });
  },
};

function noticeOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const texts = readdirSync(folder)
    .filter((file) => /^(licen[cs]e|notice)/i.test(file))
    .map((file) => readFileSync(join(folder, file), 'utf8'));
  return [`== ${name} ${version} (${license})\n`, ...texts].join('\n');
}

rmSync(BUNDLE, { recursive: true, force: true });
const { metafile } = await build({
  absWorkingDir: CHECKOUT,
  entryPoints: ['dist/cli/ration.js'],
  outdir: BUNDLE,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  metafile: true,
  plugins: [ownFiles],
  // For the CommonJS libraries' calls on Node's own modules.
  banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
});

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [],
);
const notices = [...new Set(folders)].sort().map((folder) => noticeOf(join(CHECKOUT, folder)));
writeFileSync(join(BUNDLE, 'LICENSES.txt'), notices.join('\n'));

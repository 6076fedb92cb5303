import { join } from 'node:path';
import { build } from 'esbuild';

export const csiBundle = (paths) => join(paths.config, 'csi-driver.mjs');

/** Makes the CSI driver one file, because a loader and hundreds of modules take long to start under emulation. */
export function bundleCsiDriver(paths) {
  return build({
    entryPoints: [join(import.meta.dirname, 'main.ts')],
    outfile: csiBundle(paths),
    bundle: true,
    format: 'esm',
    platform: 'node',
    // The driver reads its .proto files from beside its source.
    define: { 'import.meta.dirname': JSON.stringify(import.meta.dirname) },
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  });
}

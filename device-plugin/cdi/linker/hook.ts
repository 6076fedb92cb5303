// An OCI createRuntime hook, with the container's state as input:
//   hook.js --driver-version=VERSION [--brand=N]... [--stand-in] ERROR-FILE MOUNT-FOLDER LIBRARY...
// It runs on the node from a copy, so it and what it imports may use nothing but Node itself.
import { rmSync, writeFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { readContainerConfig } from './container-config.js';
import { ContainerRoot } from './container-root.js';
import { chooseLibcuda, type CompatOptions } from './cuda-compat.js';
import { findDriverCopies } from './driver-copies.js';
import { addDriverEntries, cachedPaths, type Libraries } from './driver-entries.js';
import { printable } from './printable.js';

async function prepare(state: string, libraries: Libraries, options: CompatOptions): Promise<void> {
  const config = readContainerConfig(state);
  try {
    const root = new ContainerRoot(config.root, config.mountPoints);
    const copies = findDriverCopies(root, config, cachedPaths(root));
    libraries = await chooseLibcuda(root, copies, libraries, options);
  } finally {
    // The search may have used up the steps of its own root.
    addDriverEntries(new ContainerRoot(config.root), libraries);
  }
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'driver-version': { type: 'string' },
    brand: { type: 'string', multiple: true, default: [] },
    'stand-in': { type: 'boolean', default: false },
  },
});
const [errorFile, mountFolder, ...names] = positionals;
const driverVersion = values['driver-version'];
// Without arguments it only shows that it can run.
if (errorFile !== undefined && mountFolder !== undefined && driverVersion !== undefined) {
  process.umask(0o022);
  try {
    const libraries = new Map(names.map((name) => [name, `${mountFolder}/${name}`]));
    const options = { driverVersion, brands: values.brand.map(Number), standIn: values['stand-in'] };
    await prepare(await text(process.stdin), libraries, options);
    rmSync(errorFile, { force: true });
  } catch (error) {
    // Failing would stop a container that most likely works: the mounts are where the loader looks last.
    try {
      writeFileSync(errorFile, `${printable(error)}\n`);
    } catch {
      console.error(error);
    }
  }
}

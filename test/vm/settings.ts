import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** Where the launcher leaves `{ qemu, image, accelerator }` for the inside of the lab. */
export const settingsFile = (paths) => join(paths.config, 'vm.json');

export const readSettings = (paths) => JSON.parse(readFileSync(settingsFile(paths), 'utf8'));

import { mkdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Fills `root` with links in place of a spec's devices and mounts. One inside another is left out. */
export function linkContainerRoot(root, { devices, mounts }) {
  const nested = (path) => mounts.some(({ containerPath }) => path.startsWith(`${containerPath}/`));
  for (const { hostPath, path, containerPath = path } of [...devices, ...mounts]) {
    if (nested(containerPath)) continue;
    mkdirSync(dirname(join(root, containerPath)), { recursive: true });
    symlinkSync(hostPath, join(root, containerPath));
  }
}

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { cc } from '../cc.ts';
import { exitOf } from '../lab/command.ts';
import { linkContainerRoot } from '../fakes/container-root.ts';

/** Builds cuda-hold.c as `dir/cuda-hold`, and gives that path. It runs on a real driver and on the fake one. */
export function buildCudaHolder(dir, ccFlags = []) {
  mkdirSync(dir, { recursive: true });
  return cc(join(dir, 'cuda-hold'), [...ccFlags, new URL('cuda-hold.c', import.meta.url), '-ldl']);
}

/**
 * Starts the holder outside a container, but with the libraries and the GPU of a CDI spec, which it finds under
 * the empty folder `root`. Resolves once it holds `mib` MiB, with its `pid`, the `line` that it printed and `stop()`.
 */
export async function holdWithSpec(root, { env, mounts, devices }, mib) {
  linkContainerRoot(root, { devices, mounts });
  const child = spawn(await buildCudaHolder(root), [String(mib)], {
    env: { LD_LIBRARY_PATH: join(root, 'usr/lib64'), CUDA_VISIBLE_DEVICES: env.RATION_GPU_UUIDS },
  });
  const [exited, errors] = [exitOf(child), text(child.stderr)];
  const [line] = await Promise.race([
    once(child.stdout.setEncoding('utf8'), 'data'),
    exited.then(async (status) =>
      Promise.reject(new Error(`cuda-hold exited with ${status}: ${await errors}`)),
    ),
  ]);
  return { pid: child.pid, line, stop: () => (child.kill('SIGKILL'), exited) };
}

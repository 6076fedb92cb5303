import { spawn } from 'node:child_process';
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { cacheDir } from './cache.ts';
import { inCgroupNamespace } from './cgroups.ts';
import { dyingWithUs, exitOf, statusOf, systemPath } from './command.ts';
import { Crashes } from './crashes.ts';
import { bundleCsiDriver } from './csi/bundle.ts';
import { claimFootprint, sweepDeadLabs } from './footprint.ts';
import { busyboxImage, fioImage } from './images.ts';
import { layout, tsxCommand } from './layout.ts';
import { NAMESPACES, whyNoLab } from './prerequisites.ts';
import { nodePrograms } from './programs.ts';
import { progress } from './progress.ts';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'];

// Process 1 inherits containerd's shims. A shell reaps them, which Node would not. When it ends, the kernel
// kills everything else in the lab.
const INIT = '"$@"; exit';

function environment(paths) {
  // The lab has no route to a proxy.
  const inherited = Object.entries(process.env).filter(([name]) => !/^(https?|all)_proxy$/i.test(name));
  return {
    ...Object.fromEntries(inherited),
    PATH: `${paths.bin}:${systemPath()}`,
    TMPDIR: paths.tmp,
    KUBECONFIG: paths.kubeconfig,
    KUBECACHEDIR: join(paths.data, 'kubectl'),
    RATION_LAB: paths.dir,
    RATION_LAB_CACHE: cacheDir(),
  };
}

async function enter({ cgroups, paths, command, env, onOutput }, signal) {
  signal.throwIfAborted();
  const unshare = ['unshare', ...NAMESPACES, '--kill-child', 'sh', '-c', INIT, 'sh', ...command];
  const [program, ...args] = dyingWithUs(inCgroupNamespace(cgroups, unshare));
  const stdio = onOutput ? ['ignore', 'pipe', 'pipe'] : 'inherit';
  const child = spawn(program, args, { stdio, env: { ...environment(paths), ...env } });
  if (onOutput)
    for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', onOutput);
  signal.addEventListener('abort', () => child.kill('SIGKILL'));
  return exitOf(child);
}

async function launch(argv, options, signal) {
  const { fio = false, node = 'test/lab/local-node.ts', prepare, kubeletRoot, onOutput } = options;
  const env = { RATION_LAB_KUBELET_ROOT: kubeletRoot, ...options.env };
  await sweepDeadLabs();
  const programs = { ...(await nodePrograms(signal)), ...options.programs };
  const images = { 'busybox.tar': await busyboxImage(programs.busybox, signal) };
  if (fio) images['fio.tar'] = await fioImage(programs.busybox, signal);
  for (const [file, build] of Object.entries(options.images ?? {})) images[file] = await build(signal);

  const { dir, cgroups, remove } = await claimFootprint();
  try {
    const paths = layout(dir);
    for (const folder of paths.folders) mkdirSync(folder);
    for (const [name, path] of Object.entries(programs)) symlinkSync(path, join(paths.bin, name));
    for (const [name, path] of Object.entries(images)) symlinkSync(path, join(paths.images, name));
    await bundleCsiDriver(paths);
    await prepare?.(paths, signal);
    const command = [...tsxCommand('test/lab/inside.ts'), node, ...argv];
    const status = await enter({ cgroups, paths, command, env, onOutput }, signal);
    const crashes = new Crashes(paths.logs);
    crashes.report();
    return status || Number(crashes.failures().length > 0);
  } finally {
    await remove();
  }
}

/**
 * Runs `argv` beside a real one-node Kubernetes, removes the node, and gives the command's exit status:
 * 1 if the node did not come up or something crashed, 128 plus the signal's number if we were interrupted.
 * Throws `ProgramsUnavailableError` before anything has started, if it must.
 *
 * With `fio: true`, pods can use `FIO_IMAGE`. `env` is for all programs in the lab, and `onOutput(text)` takes what
 * they print. For a node of another kind, `node` names the module that starts it, and `prepare(paths, signal)`
 * runs first, while there is still a network. `programs` replaces or adds to the lab's own, as `{ name: path }`.
 * `images` is `{ file: build }`, for further images to load; `build(signal)` gives an archive's path.
 * `kubeletRoot` is a folder under /var/lib for kubelet's `--root-dir`.
 */
export async function runInLab(argv, options = {}) {
  const obstacle = whyNoLab();
  if (obstacle) throw new Error(obstacle);

  const interruption = new AbortController();
  const { signal } = interruption;
  const interrupt = (name) => {
    if (!signal.aborted) progress(`${name}: cleaning up`);
    interruption.abort(name);
  };
  for (const name of SIGNALS) process.on(name, interrupt);
  try {
    const status = await launch(argv, options, signal);
    if (!signal.aborted) return status;
  } catch (error) {
    if (!signal.aborted) throw error;
    if (error instanceof Error && error.name !== 'AbortError') progress(error.message);
  } finally {
    for (const name of SIGNALS) process.off(name, interrupt);
  }
  return statusOf(null, signal.reason);
}

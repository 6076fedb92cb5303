import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { CheckpointStore } from '../shared/checkpoint/index.js';
import { CORE_PER_GPU } from '../shared/gpu/resources.js';
import { type LayoutOptions, NodeLayout } from '../shared/node/layout.js';
import { codeOf, ignoring, type Logger, messageOf } from '../shared/service/index.js';
import type { LiftResult } from '../shared/service/lift-result.js';
import { liftCpus } from './cpus/lift.js';
import { NOTHING_UNSEEN } from './enforcement/limits-file.js';
import { ShareFolders } from './enforcement/share-folders.js';
import { allocationId, type Share, shareOf } from './model/allocation.js';
import { HealthFile } from './devices/health-file.js';
import { allocationsIn, PLACEMENTS_FORMAT } from './allocations/placements-format.js';

export interface GpuLiftOptions extends LayoutOptions {
  stateDir: string;
  log: Logger;
  signal: AbortSignal;
}

/** Frees running containers of their GPU caps and CPU pins. Each keeps its GPU, and the agent can take over again. */
export async function liftGpuLimits(options: GpuLiftOptions): Promise<LiftResult> {
  const result: LiftResult = { lifted: [], failures: [] };
  for (const lift of [liftShares, liftPins]) {
    await lift(options, result).catch((error: unknown) =>
      result.failures.push(
        codeOf(error) === 'locked'
          ? `the GPU agent still runs on ${options.stateDir}: stop it first`
          : messageOf(error),
      ),
    );
  }
  return { ...result, failures: [...new Set(result.failures)] };
}

async function liftShares({ stateDir, log, signal }: GpuLiftOptions, result: LiftResult): Promise<void> {
  const dir = join(stateDir, 'gpu');
  if (!(await stat(dir).catch(ignoring('ENOENT')))) return;
  const placements = await CheckpointStore.open(join(dir, 'placements.json'), PLACEMENTS_FORMAT);
  try {
    const health = await HealthFile.open(join(dir, 'health.json'), '/proc', signal, log);
    const { gpus, leftOut } = health.saved;
    const sizes = new Map([...gpus, ...leftOut].map(({ gpu }) => [gpu.uuid, gpu.memoryBytes]));
    await health.close();
    const folders = new ShareFolders(join(dir, 'limits'), join(dir, 'pages'));
    const shares = allocationsIn(placements.value).flatMap((each) => shareOf(each) ?? []);
    for (const share of shares) {
      await liftShare(share, sizes, folders, result).catch((error: unknown) =>
        result.failures.push(`${share.namespace}/${share.pod}: ${messageOf(error)}`),
      );
    }
    const ids = (await readdir(join(dir, 'limits')).catch(ignoring('ENOENT'))) ?? [];
    for (const id of ids.flatMap((name) => allocationId.safeParse(name).data ?? [])) {
      if (shares.some((share) => share.id === id) || (await folders.readLimits(id)) === undefined) continue;
      result.failures.push(
        `${placements.path} has lost the pod of ${folders.limitsFileOf(id)}; run the GPU agent until it is ready, and lift again`,
      );
    }
  } finally {
    await placements.close();
  }
}

/** A stand-in cannot be taken out of a running process, so its limits are set to the whole GPU. */
async function liftShare(
  { id, uuid, namespace, pod, container }: Share,
  sizes: ReadonlyMap<string, number>,
  folders: ShareFolders,
  result: LiftResult,
): Promise<void> {
  if ((await folders.readLimits(id)) === undefined) return;
  const memoryBytes = sizes.get(uuid);
  if (memoryBytes === undefined) {
    result.failures.push(`${namespace}/${pod}: the size of ${uuid} is not recorded; delete the pod`);
    return;
  }
  const whole = { memoryBytes, contextBytes: 0, core: CORE_PER_GPU, coreLimit: CORE_PER_GPU };
  await folders.writeLimits(id, { ...whole, ...NOTHING_UNSEEN, page: id });
  result.lifted.push(`${namespace}/${pod}: the GPU memory cap and pacing of "${container}"`);
}

async function liftPins(options: GpuLiftOptions, result: LiftResult): Promise<void> {
  const layout = new NodeLayout(options);
  try {
    const { value: kubeletRoot } = await layout.kubeletRoot();
    const count = await liftCpus({
      ...options,
      kubeletRoot,
      cri: layout.cri,
      cgroups: await layout.cgroups(),
    });
    if (count > 0) result.lifted.push(`the CPU sets of ${count} containers`);
  } finally {
    layout.close();
  }
}

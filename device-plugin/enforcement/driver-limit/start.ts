import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Cgroups } from '../../../shared/cgroup/index.js';
import type { Service } from '../../../shared/service/index.js';
import type { HookCommand, HookFolder } from '../../cdi/linker/hook-folder.js';
import type { AllocationId } from '../../model/allocation.js';
import { serveHook } from './hook-server.js';
import { DriverLimiter, type LimiterOptions } from './limiter.js';
import { checkCgroupTree } from './support.js';

/** For `HookFolder`. */
export const DRIVER_LIMIT_HOOK = 'enforcement/driver-limit/hook.js';

const folderIn = (stateDir: string): string => join(stateDir, 'driver-limit');
const socketIn = (stateDir: string): string => join(folderIn(stateDir), 'hook.sock');

/** Answers the hooks of containers that start, until `service` stops. Call it only while holding the agent's state. */
export async function startDriverLimiter(
  service: Service,
  stateDir: string,
  dependencies: Pick<LimiterOptions, 'driver' | 'statuses' | 'cri'> & { cgroups: Cgroups },
): Promise<DriverLimiter> {
  const cgroupProblem = await checkCgroupTree(dependencies.cgroups);
  const limiter = new DriverLimiter({ ...dependencies, cgroupProblem, log: service.log });
  service.onStop(await serveHook(socketIn(stateDir), (id, state) => limiter.onCreate(id, state)));
  return limiter;
}

/** Makes the hooks that earlier specs name let their containers through. */
export function disableDriverLimitHooks(stateDir: string): Promise<void> {
  return rm(folderIn(stateDir), { recursive: true, force: true });
}

/** The hook for a container's spec. Undefined if no hook can run on this node. */
export async function driverLimitHook(
  hooks: HookFolder,
  stateDir: string,
  id: AllocationId,
): Promise<HookCommand | undefined> {
  const command = await hooks.commandFor(DRIVER_LIMIT_HOOK);
  return command && [...command, socketIn(stateDir), id];
}

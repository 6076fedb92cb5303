import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Cgroups } from '../../../shared/cgroup/index.js';
import { messageOf, type Service } from '../../../shared/service/index.js';
import type { HookCommand, HookFolder } from '../../cdi/hook-folder.js';
import { type Allocation, sharedGrantOf } from '../../model/allocation.js';
import { HookServer } from './hook-server.js';
import { DriverLimiter, type LimiterOptions } from './limiter.js';
import { checkCgroupTree } from './support.js';

const folderIn = (stateDir: string): string => join(stateDir, 'driver-limit');
const socketIn = (stateDir: string): string => join(folderIn(stateDir), 'hook.sock');

interface DriverLimitDependencies extends Pick<LimiterOptions, 'driver' | 'statuses' | 'cri'> {
  cgroups: Cgroups;
  /** Takes the outcome of each try to make the hooks' socket: why it failed, or `undefined`. */
  onWrite: (problem: string | undefined) => void;
}

/** Answers the hooks of containers that start, until `service` stops. Call it only while holding the agent's state. */
export async function startDriverLimiter(
  service: Service,
  stateDir: string,
  dependencies: DriverLimitDependencies,
): Promise<DriverLimiter> {
  const server = new HookServer(socketIn(stateDir), (id, state) => limiter.onCreate(id, state));
  // Without the socket each limit is set late, which is better than no agent.
  const listen = async (): Promise<void> => {
    const problem = await server.listen().then(() => undefined, messageOf);
    service.readiness.set('driver limit', problem);
    dependencies.onWrite(problem);
  };
  const cgroupProblem = await checkCgroupTree(dependencies.cgroups);
  const limiter: DriverLimiter = new DriverLimiter({
    ...dependencies,
    cgroupProblem,
    log: service.log,
    beforePoll: listen,
  });
  await listen();
  service.onStop(() => server.close());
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
  allocation: Allocation,
): Promise<HookCommand | undefined> {
  const command = await hooks.command('driver-limit');
  const flags = sharedGrantOf(allocation) ? [] : ['--once'];
  return command && [...command, ...flags, socketIn(stateDir), allocation.id];
}

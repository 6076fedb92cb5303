import * as z from 'zod';
import { askAgents } from '../../shared/service/index.js';
import type { Driver } from '../devices/driver.js';

/** Less than any context takes. It shows the users that NVML does not list, such as those of Vulkan. */
const IDLE_BYTES = 128 * 2 ** 20;

const agentStatus = z.object({
  gpus: z.array(z.object({ uuid: z.string(), bookings: z.array(z.unknown()) })),
});

/** Who uses each GPU that is not idle, by UUID. A pod that has been given one may start on it at any time. */
export async function gpuUsers(driver: Driver, stateDir: string): Promise<Map<string, string>> {
  const users = new Map<string, string>();
  for (const sample of await driver.sample()) {
    const { uuid } = sample;
    if ('error' in sample) users.set(uuid, `NVML cannot tell who uses it: ${sample.error}`);
    else if (sample.processes.length > 0)
      users.set(uuid, `it is in use by pid ${sample.processes.map(({ pid }) => pid).join(', ')}`);
    else if (sample.usedBytes > IDLE_BYTES)
      users.set(uuid, `${Math.round(sample.usedBytes / 2 ** 20)} MiB of its memory are in use`);
  }
  for (const { status } of (await askAgents(stateDir)).agents) {
    for (const { uuid, bookings } of agentStatus.safeParse(status).data?.gpus ?? []) {
      if (bookings.length > 0 && !users.has(uuid)) users.set(uuid, 'it is allocated to a pod');
    }
  }
  return users;
}

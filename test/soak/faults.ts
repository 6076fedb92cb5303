import { setTimeout as sleep } from 'node:timers/promises';

export const AGENTS = ['gpu', 'blkio'];
export const DAEMONS = ['kubelet', 'containerd', 'apiServer'];

/** `count` faults that take `targets` in turns, in a new order each time. Some start while the last one lasts. */
export function planFaults(random, targets, count) {
  const order = Array.from({ length: Math.ceil(count / targets.length) }, () =>
    random.shuffled(targets),
  ).flat();
  return order.slice(0, count).map((target, index) => ({
    target,
    signal: random.chance(0.8) ? 'SIGKILL' : 'SIGTERM',
    downMs: random.pick([0, 0, 300, 1000, 3000]),
    overlaps: index > 0 && target !== order[index - 1] && random.chance(0.25),
  }));
}

/** Stops a daemon or an agent, and starts it again. */
export async function inflict(victim, { signal, downMs }) {
  await victim.stop(signal);
  await sleep(downMs);
  await victim.start();
}

import { inForce } from './settings.ts';
import { IO_KEYS } from './workload.ts';

const floorOf = (key) => (key.endsWith('bps') ? 2 ** 20 : 100);

/** What is wrong with the throttles of running containers. Each of the live `pods` has one container. */
export function* untrueIoLimits(containers, pods) {
  for (const { throttles, pod } of containers) {
    const { volumes } = pod.wish;
    for (const device of Object.keys(throttles))
      if (!volumes.some((each) => each.device === device))
        yield `${pod.name} is limited on ${device}, not its own`;
    for (const volume of volumes) {
      const users = pods.filter(({ wish }) => wish.volumes.includes(volume));
      const running = containers.filter((each) => users.includes(each.pod));
      for (const key of IO_KEYS) {
        const heldBy = (each) => each[volume.device]?.[key] ?? Infinity;
        const [ceiling] = inForce([volume.sources.at(-1).settings.possible(`kube-ration.io/max-${key}`)]);
        const wanted = limitsOf(pod, volume, key).map((limit) => Math.min(limit, ceiling));
        const held = heldBy(throttles);
        const isShare = ceiling < Infinity && users.length > 1 && held >= floorOf(key);
        if (!wanted.some((limit) => (isShare ? held <= limit : held === limit)))
          yield `${pod.name} has ${key} ${held} on ${volume.name}, not ${wanted.join(' or ')}`;

        // A share at the floor may count for less.
        const above = running.map((each) => heldBy(each.throttles)).filter((each) => each > floorOf(key));
        const total = above.reduce((sum, each) => sum + each, 0);
        if (total > ceiling && pod === running[0].pod)
          yield `pods hold ${key} ${total} on ${volume.name} together, over its ceiling of ${ceiling}`;
      }
    }
  }
}

function limitsOf(pod, { name, sources }, key) {
  const plain = `kube-ration.io/${key}`;
  return inForce([
    pod.settings.possible(`${name}.${plain}`),
    ...[pod, ...sources].map(({ settings }) => settings.possible(plain)),
  ]);
}

import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { run } from './command.ts';
import { writeNodeConfiguration } from './configuration.ts';
import { daemons, expectNodeReady } from './daemons.ts';

/** Starts containerd and kubelet on this kernel, and gives them. `apiServerReady` resolves when there is one to join. */
export async function startNode(paths, apiServerReady, settings) {
  writeNodeConfiguration(paths, {
    cgroupDriver: 'cgroupfs',
    containerdRoot: join(paths.data, 'containerd'),
    cniPrograms: paths.bin,
    ...settings,
  });
  const { containerd, kubelet } = daemons(paths);
  await containerd.start();
  for (const archive of readdirSync(paths.images))
    await run(['ctr', '--namespace=k8s.io', 'images', 'import', join(paths.images, archive)]);
  await apiServerReady;
  await kubelet.start();
  await kubelet.until('make the node ready', () => expectNodeReady(paths));
  return [containerd, kubelet];
}

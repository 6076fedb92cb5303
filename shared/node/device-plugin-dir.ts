import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Answer } from './answer.js';
import { listenerAt } from './socket-listener.js';
import { DEFAULT_DEVICE_PLUGIN_DIR } from './usual-paths.js';

export interface DevicePluginDir extends Answer<string> {
  /** It could still turn out to be another folder. */
  readonly isOpen: boolean;
}

/**
 * kubelet keeps this folder in one place, whatever its root. But `--kubelet-root` may be another way to that place,
 * such as /host/var/lib/kubelet, so the folder below it counts if kubelet listens there.
 */
export async function findDevicePluginDir(
  {
    devicePluginDir,
    kubeletRoot,
  }: { devicePluginDir?: string | undefined; kubeletRoot?: string | undefined },
  hostRoot: string,
): Promise<DevicePluginDir> {
  if (devicePluginDir !== undefined)
    return { value: devicePluginDir, isOpen: false, evidence: '--device-plugin-dir names it' };
  const fixed = join(hostRoot, DEFAULT_DEVICE_PLUGIN_DIR);
  const below = kubeletRoot === undefined ? fixed : join(kubeletRoot, 'device-plugins');
  if (below !== fixed && (await listenerAt(join(below, 'kubelet.sock'))))
    return { value: below, isOpen: false, evidence: 'kubelet listens there, below --kubelet-root' };
  if (below !== fixed && !existsSync(fixed) && existsSync(below))
    return { value: below, isOpen: false, evidence: `it is below --kubelet-root, and there is no ${fixed}` };
  const isOpen = below !== fixed && !existsSync(fixed);
  return { value: fixed, isOpen, evidence: "kubelet's fixed place, whatever its root" };
}

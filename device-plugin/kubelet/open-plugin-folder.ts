import { resolve } from 'node:path';
import type { NodeLayout } from '../../shared/node/layout.js';
import { pause, type Service } from '../../shared/service/index.js';
import { PluginFolder } from './plugin-folder.js';

const POLL_MS = 200;

/** Waits while it is open which folder is kubelet's, as before its first start. `onWait` is called once, if at all. */
export async function openPluginFolder(
  { log, readiness, signal }: Service,
  layout: Pick<NodeLayout, 'devicePluginDir'>,
  onWait: () => Promise<void>,
): Promise<PluginFolder> {
  let found = await layout.devicePluginDir();
  if (found.isOpen) {
    readiness.set(
      'agent',
      `cannot reach kubelet, as there is no ${found.value}; start it, or set --device-plugin-dir`,
    );
    await onWait();
    while ((found = await layout.devicePluginDir()).isOpen) {
      await pause(POLL_MS, signal);
      signal.throwIfAborted();
    }
    readiness.set('agent', 'starting');
  }
  log.debug({ path: found.value, evidence: found.evidence }, "found kubelet's folder for device plugins");
  return new PluginFolder(resolve(found.value));
}

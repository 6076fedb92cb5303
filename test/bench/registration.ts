import { readFileSync, statSync } from 'node:fs';
import { PluginFolder } from '../../device-plugin/kubelet/plugin-folder.ts';
import { CORE, MEMORY } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';

/** kubelet reports its node's status every 10 s. */
const STATUS_IS_FRESH_MS = 15_000;

/**
 * Restarts kubelet under a ready GPU agent, and gives the milliseconds from its new socket until it has listed
 * both resources. Both times are the kernel's, on kubelet's own files: it saves its checkpoint after each listing.
 */
export async function registrationMs(lab) {
  const { kubeletSocket, checkpoint } = new PluginFolder('/var/lib/kubelet/device-plugins');
  await lab.kubelet.stop();
  const stoppedAt = Date.now();

  async function hasBoth(savedAt) {
    const { RegisteredDevices } = JSON.parse(readFileSync(checkpoint, 'utf8')).Data;
    if ([CORE, MEMORY].every((name) => RegisteredDevices[name]?.length > 0)) return true;
    // kubelet does not order its writes, so that for the first listing may land last.
    if (Date.now() - savedAt < STATUS_IS_FRESH_MS) return false;
    const { allocatable } = (await lab.api('GET', `/api/v1/nodes/${lab.nodeName}`)).status;
    return [CORE, MEMORY].every((name) => Number(allocatable[name]) > 0);
  }

  async function listed() {
    const [appeared, saved] = [statSync(kubeletSocket).mtimeMs, statSync(checkpoint).mtimeMs];
    if (appeared < stoppedAt || saved < appeared) throw new Error('the new kubelet has listed nothing');
    if (!(await hasBoth(saved)) || statSync(checkpoint).mtimeMs !== saved)
      throw new Error('the new kubelet has not listed both resources');
    return saved - appeared;
  }

  const [ms] = await Promise.all([
    eventually(listed, { ...lab.patience, intervalMs: 5 }),
    lab.kubelet.start(),
  ]);
  return ms;
}

import { GPU_NODE_KEYS } from '../../shared/annotation-keys.js';
import type { KubeEvent } from '../../shared/kube/index.js';
import { type Devices, NO_DRIVER_FAULT } from './devices.js';
import type { Driver } from './driver.js';
import { type FaultChange, isUnresponsive } from './gpu-health.js';

export function faultEvent(
  { gpu, fault, faultBefore, waitFactor, isGone }: FaultChange,
  recoveryMs: number,
): KubeEvent {
  const label = `GPU ${gpu.index} (${gpu.uuid})`;
  const probes = isUnresponsive(fault ?? faultBefore)
    ? 'answered'
    : `probed healthy for ${(waitFactor * recoveryMs) / 1000} s`;
  if (fault === undefined) {
    return {
      type: 'Normal',
      reason: 'GpuRecovered',
      message: `${label} has ${probes}, and takes pods again`,
    };
  }
  const relapse = waitFactor > 1 ? `, ${waitFactor} times as long as usual since it keeps failing` : '';
  const outlook = isGone
    ? `If it was removed for good, annotate the node with ${GPU_NODE_KEYS.retire}=${gpu.uuid}`
    : `It returns once it has ${probes}${relapse}`;
  const message = `${label} is unhealthy: ${fault}. ${outlook}; dmesg on the node says more`;
  return { type: 'Warning', reason: 'GpuUnhealthy', message };
}

/** Records an Event when the driver goes or returns, an annotation is ignored, or a GPU is released or retired. */
export function recordDeviceEvents(
  devices: Devices,
  driver: Pick<Driver, 'problem'>,
  record: (event: KubeEvent) => void,
): void {
  let wasUnreachable = false;
  let warned: readonly string[] = [];
  let released: readonly string[] = [];
  devices.on('retired', ({ index, uuid }) =>
    record({ type: 'Normal', reason: 'GpuRetired', message: `GPU ${index} (${uuid}) is no longer listed` }),
  );
  devices.on('change', () => {
    const { gpus: loaded, remembered, driverMissing, ignored } = devices.snapshot;
    const gpus = loaded ?? remembered;
    // A node that has never had a GPU lacks nothing.
    const isUnreachable = driverMissing && gpus.length > 0;
    if (isUnreachable && !wasUnreachable) {
      const indexes = gpus.map(({ index }) => index).join(', ');
      const message = `${NO_DRIVER_FAULT}, so GPU ${indexes} cannot be used: ${driver.problem ?? 'it is being loaded'}`;
      record({ type: 'Warning', reason: 'GpuDriverMissing', message });
    }
    if (wasUnreachable && !driverMissing)
      record({ type: 'Normal', reason: 'GpuDriverLoaded', message: 'the NVIDIA driver is available again' });
    wasUnreachable = isUnreachable;

    for (const message of ignored.filter((each) => !warned.includes(each)))
      record({ type: 'Warning', reason: 'GpuAnnotationIgnored', message });
    warned = ignored;

    const free = gpus.filter(({ cordon }) => cordon?.released);
    for (const { index, uuid } of free.filter((gpu) => !released.includes(gpu.uuid))) {
      const message = `GPU ${index} (${uuid}) is empty, and the agent has let go of it; it can be reset`;
      record({ type: 'Normal', reason: 'GpuReleased', message });
    }
    released = free.map(({ uuid }) => uuid);
  });
}

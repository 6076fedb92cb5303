// Turns the hooks' changes into NRI's messages.
import type { LinuxResources } from '../../cri/index.js';
import type { ContainerChange } from '../lifecycle/change.js';
import type { Update } from '../lifecycle/outbox.js';

export function toAdjustment(change: ContainerChange): object {
  const { args, annotations, env = {}, mounts = [], devices = [] } = change;
  return {
    args,
    annotations,
    env: Object.entries(env).map(([key, value]) => ({ key, value })),
    mounts: mounts.map(({ type = 'bind', options = ['rbind', 'rprivate'], ...paths }) => ({
      ...paths,
      type,
      options,
    })),
    linux: {
      devices: devices.map((device) => ({ ...device, fileMode: wrap(device.fileMode) })),
      resources: change.resources && toResources(change.resources),
    },
  };
}

/** Another container's end must not fail the event that carries its update. */
export function toUpdate({ id, resources: values }: Update): object {
  return { containerId: id, linux: { resources: toResources(values) }, ignoreFailure: true };
}

function toResources(values: LinuxResources): object {
  return {
    memory: { limit: wrap(values.memoryLimitInBytes), swap: wrap(values.memorySwapLimitInBytes) },
    cpu: {
      shares: wrap(values.cpuShares),
      quota: wrap(values.cpuQuota),
      period: wrap(values.cpuPeriod),
      cpus: values.cpusetCpus,
      mems: values.cpusetMems,
    },
    unified: values.unified,
  };
}

function wrap(value: number | undefined): object | undefined {
  return value === undefined ? undefined : { value };
}

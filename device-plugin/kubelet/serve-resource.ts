import type { ResourceKind, ResourceNames } from '../../shared/gpu/resources.js';
import type { Service } from '../../shared/service/index.js';
import type { CpuAgent } from '../cpus/start.js';
import type { Binder } from '../allocations/reconciler.js';
import { cdiName, tokenIssuer } from './token.js';
import type { DevicePluginApi } from './api.js';
import type { Offers } from './device-list-cache.js';
import type { PluginFolder } from './plugin-folder.js';
import { Registration } from './registration.js';

export interface ResourceParts {
  service: Service;
  names: ResourceNames;
  /** For every container with a GPU. */
  env: Readonly<Record<string, string>>;
  folder: PluginFolder;
  api: DevicePluginApi;
  offers: Offers;
  binder: Binder;
  cpus: Pick<CpuAgent, 'admit'>;
}

/** Serves one resource to kubelet until `service` stops. */
export function serveResource(
  kind: ResourceKind,
  { service, names, env, folder, api, offers, binder, cpus }: ResourceParts,
): Registration {
  const issueToken = tokenIssuer();
  const registration = new Registration({
    resourceName: names[kind],
    socketName: `ration-gpu-${kind}.sock`,
    folder,
    api,
    log: service.log,
    hasGpu: () => offers.of('core').ids.length > 0,
    handlers: {
      deviceIds: () => offers.of(kind).ids,
      withdrawnIds: () => offers.of(kind).withdrawn,
      // One token serves both resources: kubelet's checkpoint files them under the same container.
      allocate: () => (kind === 'core' ? { cdiDevices: [{ name: cdiName(issueToken()) }], envs: env } : {}),
      preStart: async (held) => cpus.admit(await binder.confirm(kind, held)),
    },
  });
  offers.onChange((changed) => {
    if (changed === kind) registration.announceDevices();
    else void registration.check();
  });
  service.onStop(() => registration.stop());
  service.readiness.follow(registration.resourceName, () => registration.problem);
  return registration;
}

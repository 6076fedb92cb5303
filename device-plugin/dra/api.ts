import type { ServiceDefinition } from '@grpc/proto-loader';
import * as z from 'zod';
import { loadProtoService } from '../../shared/grpc/proto-service.js';

/** They go into a URL and into file names. */
const dnsName = z.string().regex(/^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/);
const claimReference = z.object({ namespace: dnsName, name: dnsName, uid: z.guid().lowercase() });
export type ClaimReference = z.infer<typeof claimReference>;

export const claimsRequest = z.object({ claims: z.array(claimReference) });
export const registrationOutcome = z.object({ registered: z.boolean(), error: z.string() });

export interface PreparedDevice {
  readonly requests: readonly string[];
  readonly pool: string;
  readonly name: string;
  readonly cdiNames: readonly string[];
  readonly shareId?: string | undefined;
}

/** The answer to either call, for one claim. */
export interface ClaimOutcome {
  readonly devices?: readonly PreparedDevice[];
  readonly error?: string;
}

/** kubelet's API for DRA drivers. */
export interface DraApi {
  readonly registration: ServiceDefinition;
  readonly plugin: ServiceDefinition;
  readonly health: ServiceDefinition;
}

/** As a registration names them. */
export const SERVICE_NAMES = { plugin: 'v1.DRAPlugin', health: 'v1alpha1.DRAResourceHealth' };

export function loadDraApi(): DraApi {
  return {
    registration: loadProtoService('plugin-registration.proto', 'pluginregistration.Registration'),
    plugin: loadProtoService('dra.proto', 'k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin'),
    health: loadProtoService('dra-health.proto', 'v1alpha1.DRAResourceHealth'),
  };
}

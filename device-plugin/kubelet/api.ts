import type { ServiceDefinition } from '@grpc/proto-loader';
import * as z from 'zod';
import { ProtoFile } from '../../shared/grpc/proto-service.js';

export const API_VERSION = 'v1beta1';

export const allocateRequest = z.object({ containerRequests: z.array(z.unknown()) });
export const preStartRequest = z.object({ devicesIds: z.array(z.string()) });
const containerResponse = z.object({ cdiDevices: z.array(z.object({ name: z.string() })) });

/** kubelet's device plugin API. */
export interface DevicePluginApi {
  readonly registration: ServiceDefinition;
  readonly devicePlugin: ServiceDefinition;
  /** The CDI names in an encoded reply to Allocate, for one container. */
  readonly cdiNamesIn: (reply: Buffer) => string[];
}

export function loadDevicePluginApi(): DevicePluginApi {
  const proto = new ProtoFile('device-plugin.proto');
  const message = proto.message(`${API_VERSION}.ContainerAllocateResponse`);
  return {
    registration: proto.service(`${API_VERSION}.Registration`),
    devicePlugin: proto.service(`${API_VERSION}.DevicePlugin`),
    cdiNamesIn: (reply) =>
      containerResponse.parse(message.deserialize(reply)).cdiDevices.map(({ name }) => name),
  };
}

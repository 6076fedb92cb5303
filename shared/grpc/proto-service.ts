import { createRequire } from 'node:module';
import {
  loadSync,
  type MessageTypeDefinition,
  type PackageDefinition,
  type ServiceDefinition,
} from '@grpc/proto-loader';
import { RationError } from '../service/ration-error.js';

export type MessageCodec = Pick<MessageTypeDefinition<object, object>, 'serialize' | 'deserialize'>;

/**
 * A file in `proto/`. Messages have camelCase fields with their defaults filled in; enums and 64-bit numbers are
 * strings. A field that a message does not name is skipped, and not decoded.
 */
export class ProtoFile {
  readonly #file: string;
  readonly #definitions: PackageDefinition;

  constructor(file: string) {
    const path = createRequire(import.meta.url).resolve(`#proto/${file}`);
    this.#file = file;
    this.#definitions = loadSync(path, { longs: String, enums: String, defaults: true });
  }

  service(name: string): ServiceDefinition {
    const definition = this.#definitions[name];
    if (!definition || 'format' in definition)
      throw new RationError('not-found', `${this.#file} has no service ${name}`);
    return definition;
  }

  message(name: string): MessageCodec {
    const definition = this.#definitions[name];
    if (definition?.format !== 'Protocol Buffer 3 DescriptorProto')
      throw new RationError('not-found', `${this.#file} has no message ${name}`);
    return { serialize: definition.serialize, deserialize: definition.deserialize };
  }
}

export function loadProtoService(file: string, name: string): ServiceDefinition {
  return new ProtoFile(file).service(name);
}

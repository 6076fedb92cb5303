import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import type { MethodDefinition } from '@grpc/grpc-js';
import protobuf, { type Type } from 'protobufjs';
import { RationError } from '../service/ration-error.js';

export interface MessageCodec {
  serialize: (message: object) => Buffer;
  deserialize: (bytes: Buffer) => object;
}

export type Method = MethodDefinition<object, object>;
export type ServiceDefinition = Readonly<Record<string, Method>>;

/**
 * A file in `proto/`, which imports no other. Messages have camelCase fields with their defaults filled in; enums and
 * 64-bit numbers are strings. A field that a message does not name is skipped, and not decoded.
 *
 * `@grpc/proto-loader` would do the same, but also builds reflection descriptors, which slows an agent's start.
 */
export class ProtoFile {
  readonly #file: string;
  readonly #root: protobuf.Root;

  constructor(file: string) {
    const path = createRequire(import.meta.url).resolve(`#proto/${file}`);
    this.#file = file;
    this.#root = protobuf.parse(readFileSync(path, 'utf8')).root;
    this.#root.resolveAll();
  }

  service(name: string): ServiceDefinition {
    const service = this.#root.lookup(name);
    if (!(service instanceof protobuf.Service))
      throw new RationError('not-found', `${this.#file} has no service ${name}`);
    return Object.fromEntries(
      service.methodsArray.map((method): [string, Method] => {
        const request = codecOf(service.lookupType(method.requestType));
        const response = codecOf(service.lookupType(method.responseType));
        return [
          method.name,
          {
            path: `/${name}/${method.name}`,
            requestStream: method.requestStream ?? false,
            responseStream: method.responseStream ?? false,
            requestSerialize: request.serialize,
            requestDeserialize: request.deserialize,
            responseSerialize: response.serialize,
            responseDeserialize: response.deserialize,
          },
        ];
      }),
    );
  }

  message(name: string): MessageCodec {
    const type = this.#root.lookup(name);
    if (!(type instanceof protobuf.Type))
      throw new RationError('not-found', `${this.#file} has no message ${name}`);
    return codecOf(type);
  }
}

function codecOf(type: Type): MessageCodec {
  return {
    serialize: (message) => {
      const { buffer, byteOffset, length } = type.encode(type.fromObject(message)).finish();
      return Buffer.from(buffer, byteOffset, length);
    },
    deserialize: (bytes) =>
      type.toObject(type.decode(bytes), { longs: String, enums: String, defaults: true }),
  };
}

export function loadProtoService(file: string, name: string): ServiceDefinition {
  return new ProtoFile(file).service(name);
}

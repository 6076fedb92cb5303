import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { loadSync } from '@grpc/proto-loader';
import { ProtoFile } from '../../../shared/grpc/proto-service.ts';
import { PROJECT_ROOT } from '../../lab/layout.ts';

const FOLDER = join(PROJECT_ROOT, 'proto');
const OPTIONS = { longs: String, enums: String, defaults: true };
const routeOf = ({ path, requestStream, responseStream }) => ({ path, requestStream, responseStream });

describe('a .proto file', () => {
  for (const file of readdirSync(FOLDER).filter((name) => name.endsWith('.proto'))) {
    it(`${file} has the routes and the defaults that gRPC's own loader gives it`, () => {
      const ours = new ProtoFile(file);
      const none = Buffer.alloc(0);
      for (const [name, theirs] of Object.entries(loadSync(join(FOLDER, file), OPTIONS))) {
        if (theirs.deserialize)
          assert.deepEqual(ours.message(name).deserialize(none), theirs.deserialize(none));
        if (theirs.format) continue;
        const service = ours.service(name);
        assert.deepEqual(Object.values(service).map(routeOf), Object.values(theirs).map(routeOf));
        for (const [method, { requestDeserialize, responseDeserialize }] of Object.entries(theirs)) {
          assert.deepEqual(service[method].requestDeserialize(none), requestDeserialize(none));
          assert.deepEqual(service[method].responseDeserialize(none), responseDeserialize(none));
        }
      }
    });
  }

  it('keeps all 64 bits of a number', () => {
    const codec = new ProtoFile('cri.proto').message('runtime.v1.UpdateContainerResourcesRequest.Linux');
    const bytes = codec.serialize({ memoryLimitInBytes: '9223372036854775807' });
    assert.equal(bytes.toString('hex'), '20ffffffffffffffff7f');
    assert.equal(codec.deserialize(bytes).memoryLimitInBytes, '9223372036854775807');
  });

  it('names what it lacks', () => {
    const cri = new ProtoFile('cri.proto');
    assert.throws(() => cri.service('runtime.v1.Nothing'), /cri.proto has no service runtime.v1.Nothing/);
    assert.throws(() => cri.message('runtime.v1.RuntimeService'), /has no message/);
  });
});

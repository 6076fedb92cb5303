import assert from 'node:assert/strict';
import { ProtoFile } from '../../../shared/grpc/proto-service.ts';

describe('a .proto file', () => {
  it('keeps all 64 bits of a number', () => {
    const codec = new ProtoFile('cri.proto').message('runtime.v1.UpdateContainerResourcesRequest');
    const bytes = codec.serialize({ linux: { memoryLimitInBytes: '9223372036854775807' } });
    assert.equal(bytes.toString('hex'), '120a20ffffffffffffffff7f');
    assert.equal(codec.deserialize(bytes).linux.memoryLimitInBytes, '9223372036854775807');
  });

  it('names what it lacks', () => {
    const cri = new ProtoFile('cri.proto');
    assert.throws(() => cri.service('runtime.v1.Nothing'), /cri.proto has no service runtime.v1.Nothing/);
    assert.throws(() => cri.message('runtime.v1.RuntimeService'), /has no message/);
  });
});

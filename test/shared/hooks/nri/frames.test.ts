import assert from 'node:assert/strict';
import fc from 'fast-check';
import {
  chunkReader,
  decodeFrame,
  decodeMessage,
  encodeFrames,
  encodeMessage,
  MAX_FRAME_BYTES,
  MAX_MESSAGE_BYTES,
  MAX_SENT_BYTES,
} from '../../../../shared/hooks/nri/frames.ts';

const SEEDED = { seed: 20_261_225, numRuns: 300 };
const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const data = fc
  .tuple(
    fc.oneof(fc.nat(40), fc.integer({ min: 4070, max: 4110 }), fc.nat(20_000)),
    fc.string({ minLength: 1 }),
  )
  .map(([size, fill]) => Buffer.alloc(size, fill));
const message = fc.record(
  { stream: fc.nat(2 ** 32 - 1), type: fc.nat(255), data },
  { noNullPrototype: true },
);

function* cut(bytes, sizes) {
  for (let [at, turn] = [0, 0]; at < bytes.length; at += sizes[turn++ % sizes.length])
    yield bytes.subarray(at, at + sizes[turn % sizes.length]);
}

describe("NRI's framing", () => {
  it('lays a message out as the runtime reads it', () => {
    assert.deepEqual(
      encodeFrames(2, encodeMessage({ stream: 3, type: 1, data: hex('aabb') })),
      hex('00000002 0000000c 00000002 00000003 01 00 aabb'),
    );
  });

  it('gives back the messages of each channel, however the bytes are cut', () => {
    const sent = fc.array(fc.tuple(fc.constantFrom(1, 2), message), { maxLength: 8 });
    const sizes = fc.array(fc.integer({ min: 1, max: 6000 }), { minLength: 1 });
    const property = fc.property(sent, sizes, (messages, chunkSizes) => {
      const bytes = Buffer.concat(
        messages.map(([channel, each]) => encodeFrames(channel, encodeMessage(each))),
      );
      const frames = chunkReader(decodeFrame);
      const readers = { 1: chunkReader(decodeMessage), 2: chunkReader(decodeMessage) };
      const received = [...cut(bytes, chunkSizes)]
        .flatMap(frames)
        .flatMap(({ channel, payload }) => readers[channel](payload).map((each) => [channel, each]));
      assert.deepEqual(received, messages);
    });
    fc.assert(property, SEEDED);
  });

  it("starts each message with a frame that fits the runtime's read buffer, and needs at most one more", () => {
    const property = fc.property(message, (each) => {
      const frames = chunkReader(decodeFrame)(encodeFrames(1, encodeMessage(each)));
      assert.equal(frames[0].payload.length, Math.min(4096, each.data.length + 10));
      assert.equal(frames.length, each.data.length + 10 > 4096 ? 2 : 1);
    });
    fc.assert(property, SEEDED);
  });

  it('takes the largest message, and refuses a larger one from its header alone', () => {
    const largest = { stream: 1, type: 2, data: Buffer.alloc(MAX_SENT_BYTES, 7) };
    assert.ok(decodeMessage(encodeMessage(largest)).value.data.equals(largest.data));
    const over = (limit) => (limit + 1).toString(16).padStart(8, '0');
    assert.throws(() => decodeMessage(hex(`${over(MAX_MESSAGE_BYTES)} 00000001 01 00`)), /over the limit/);
    assert.throws(() => decodeFrame(hex(`00000001 ${over(MAX_FRAME_BYTES)}`)), /over the limit/);
    assert.throws(
      () => encodeMessage({ ...largest, data: Buffer.alloc(MAX_SENT_BYTES + 1) }),
      /over the limit/,
    );
  });
});

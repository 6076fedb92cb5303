// The two framings on NRI's socket. The multiplexer carries byte streams, and each stream carries ttrpc messages.
import { RationError } from '../../service/ration-error.js';

const MUX_HEADER = 8;
const TTRPC_HEADER = 10;
/**
 * Up to 1.7.25, containerd sends all of a node's containers in one message, and its multiplexer takes 16 MiB. Later
 * runtimes send at most 4 MiB.
 */
export const MAX_MESSAGE_BYTES = 16 * 2 ** 20;
/** What every runtime reads. */
export const MAX_SENT_BYTES = 4 * 2 ** 20;
export const MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + TTRPC_HEADER;
/** The size of the runtime's read buffer. A first frame that does not fit in it closes the connection. */
const FIRST_FRAME_BYTES = 4096;

export const REQUEST = 1;
export const RESPONSE = 2;

interface Frame {
  channel: number;
  payload: Buffer;
}

export interface Message {
  stream: number;
  type: number;
  data: Buffer;
}

/** What the front of some bytes holds: a value that takes up `size`, or too little until there are `size`. */
type Decoded<T> = { value: T; size: number } | { value?: undefined; size: number };

/** `u32 channel, u32 length, payload`, big-endian. */
export function decodeFrame(bytes: Buffer): Decoded<Frame> {
  if (bytes.length < MUX_HEADER) return { size: MUX_HEADER };
  const size = MUX_HEADER + checked(bytes.readUInt32BE(4), MAX_FRAME_BYTES, 'frame');
  if (bytes.length < size) return { size };
  return { value: { channel: bytes.readUInt32BE(0), payload: bytes.subarray(MUX_HEADER, size) }, size };
}

/** `u32 length, u32 stream, u8 type, u8 flags, data`, big-endian. */
export function decodeMessage(bytes: Buffer): Decoded<Message> {
  if (bytes.length < TTRPC_HEADER) return { size: TTRPC_HEADER };
  const size = TTRPC_HEADER + checked(bytes.readUInt32BE(0), MAX_MESSAGE_BYTES, 'message');
  if (bytes.length < size) return { size };
  const data = bytes.subarray(TTRPC_HEADER, size);
  return { value: { stream: bytes.readUInt32BE(4), type: bytes.readUInt8(8), data }, size };
}

export function encodeMessage({ stream, type, data }: Message): Buffer {
  const header = Buffer.alloc(TTRPC_HEADER);
  header.writeUInt32BE(checked(data.length, MAX_SENT_BYTES, 'message'), 0);
  header.writeUInt32BE(stream, 4);
  header.writeUInt8(type, 8);
  return Buffer.concat([header, data]);
}

/**
 * Frames one encoded message. The rest goes in a single frame, which the runtime reads straight into a buffer of
 * that size: it queues only 256 frames, so small ones would overflow on a large message.
 */
export function encodeFrames(channel: number, message: Buffer): Buffer {
  const payloads = [message.subarray(0, FIRST_FRAME_BYTES), message.subarray(FIRST_FRAME_BYTES)];
  return Buffer.concat(
    payloads
      .filter(({ length }) => length > 0)
      .flatMap((payload) => {
        const header = Buffer.alloc(MUX_HEADER);
        header.writeUInt32BE(channel, 0);
        header.writeUInt32BE(payload.length, 4);
        return [header, payload];
      }),
  );
}

/** Feeds a decoder from chunks of any size, in linear time. */
export function chunkReader<T>(decode: (bytes: Buffer) => Decoded<T>): (chunk: Buffer) => T[] {
  let [chunks, buffered, needed]: [Buffer[], number, number] = [[], 0, 1];
  return (chunk) => {
    if (chunk.length > 0) chunks.push(chunk);
    buffered += chunk.length;
    if (buffered < needed) return [];
    const values: T[] = [];
    let bytes = Buffer.concat(chunks);
    let next = decode(bytes);
    for (; next.value !== undefined; next = decode(bytes)) {
      values.push(next.value);
      bytes = bytes.subarray(next.size);
    }
    [chunks, buffered, needed] = [bytes.length > 0 ? [bytes] : [], bytes.length, next.size];
    return values;
  };
}

function checked(length: number, limit: number, what: string): number {
  if (length <= limit) return length;
  throw new RationError('invalid', `an NRI ${what} of ${length} bytes is over the limit of ${limit}`);
}

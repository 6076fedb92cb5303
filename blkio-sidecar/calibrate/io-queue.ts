import { randomFillSync } from 'node:crypto';
import { getSystemErrorName } from 'node:util';
import koffi from 'koffi';
import { RationError } from '../../shared/service/ration-error.js';

/** Direct IO needs memory, offsets and lengths that are aligned to the disk's sector, which is this at most. */
export const PAGE_BYTES = 4096;

/** The C library wraps none of these. */
const SYSTEM_CALLS: Partial<Record<string, Record<Call, number>>> = {
  x64: { io_setup: 206, io_destroy: 207, io_getevents: 208, io_submit: 209 },
  arm64: { io_setup: 0, io_destroy: 1, io_getevents: 4, io_submit: 2 },
};
/** `struct iocb` and `struct io_event` of linux/aio_abi.h. */
const IOCB = { bytes: 64, data: 0, opcode: 16, fd: 20, buffer: 24, length: 32, offset: 40 };
const EVENT = { bytes: 32, data: 0, result: 16 };
const OPCODES = { read: 0, write: 1 };
const WAIT_NS = 50_000_000n;

type Call = 'io_setup' | 'io_destroy' | 'io_getevents' | 'io_submit';

export interface IoShape {
  direction: keyof typeof OPCODES;
  blockBytes: number;
  /** The most requests in flight. */
  depth: number;
}

/** The kernel keeps addresses in it between calls. Unlike a small Buffer, this never lies on V8's heap, and so never moves. */
function pinned(bytes: number): Buffer {
  const memory = Buffer.alloc(bytes + PAGE_BYTES);
  const start = PAGE_BYTES - Number(koffi.address(memory) % BigInt(PAGE_BYTES));
  return memory.subarray(start, start + bytes);
}

/** Direct IO of one shape through Linux's native AIO. Node's own has four requests in flight, too few to fill a disk. */
export class IoQueue {
  readonly #syscall = koffi.load(null).func('long syscall(long, long, long, long, long, long)');
  readonly #shape: IoShape;
  readonly #context: bigint;
  readonly #data: Buffer;
  readonly #requests: Buffer;
  readonly #batch: Buffer;
  readonly #events: Buffer;
  readonly #timeout = pinned(16);
  readonly #freeSlots: number[] = [];

  constructor(fd: number, shape: IoShape) {
    const { direction, blockBytes, depth } = shape;
    this.#shape = shape;
    this.#data = randomFillSync(pinned(depth * blockBytes));
    this.#requests = pinned(depth * IOCB.bytes);
    this.#batch = pinned(depth * 8);
    this.#events = pinned(depth * EVENT.bytes);
    this.#timeout.writeBigInt64LE(WAIT_NS, 8);
    for (let slot = 0; slot < depth; slot++) {
      const request = this.#requests.subarray(slot * IOCB.bytes);
      request.writeUInt32LE(slot, IOCB.data);
      request.writeUInt16LE(OPCODES[direction], IOCB.opcode);
      request.writeUInt32LE(fd, IOCB.fd);
      request.writeBigUInt64LE(koffi.address(this.#data) + BigInt(slot * blockBytes), IOCB.buffer);
      request.writeUInt32LE(blockBytes, IOCB.length);
      this.#freeSlots.push(slot);
    }
    const context = pinned(8);
    this.#call('io_setup', depth, context);
    this.#context = context.readBigInt64LE();
  }

  get inFlight(): number {
    return this.#shape.depth - this.#freeSlots.length;
  }

  /** Starts requests until `depth` are in flight, or as many as the shape allows. */
  fill(depth: number, nextOffset: () => number): void {
    const slots = this.#freeSlots.splice(0, Math.max(0, depth - this.inFlight));
    const requests = koffi.address(this.#requests);
    for (const [index, slot] of slots.entries()) {
      if (this.#shape.direction === 'write') this.#makeUnique(slot);
      this.#requests.writeBigUInt64LE(BigInt(nextOffset()), slot * IOCB.bytes + IOCB.offset);
      this.#batch.writeBigUInt64LE(requests + BigInt(slot * IOCB.bytes), index * 8);
    }
    for (let sent = 0; sent < slots.length;)
      sent += this.#call('io_submit', this.#context, slots.length - sent, this.#batch.subarray(sent * 8));
  }

  /** Blocks until a request has ended, for 50 ms at most, and says how many have. */
  reap(): number {
    const { depth, blockBytes, direction } = this.#shape;
    const count = this.#call('io_getevents', this.#context, 1, depth, this.#events, this.#timeout);
    for (let at = 0; at < count * EVENT.bytes; at += EVENT.bytes) {
      this.#freeSlots.push(this.#events.readUInt32LE(at + EVENT.data));
      const result = this.#events.readInt32LE(at + EVENT.result);
      if (result === blockBytes) continue;
      const why =
        result < 0 ? getSystemErrorName(result) : `only ${result} of ${blockBytes} bytes were moved`;
      throw new RationError('unavailable', `a direct ${direction} failed: ${why}`);
    }
    return count;
  }

  /** Waits for the requests in flight, which the kernel cannot cancel. */
  close(): void {
    this.#call('io_destroy', this.#context);
  }

  /** Storage that deduplicates would not write a page that it has. */
  #makeUnique(slot: number): void {
    const { blockBytes } = this.#shape;
    for (let at = slot * blockBytes; at < (slot + 1) * blockBytes; at += PAGE_BYTES)
      this.#data.writeDoubleLE(Math.random(), at);
  }

  #call(name: Call, ...args: (number | bigint | Buffer)[]): number {
    const number = SYSTEM_CALLS[process.arch]?.[name];
    if (number === undefined) throw new RationError('unsupported', 'it needs Linux on x64 or arm64');
    const [a = 0, b = 0, c = 0, d = 0, e = 0] = args.map((arg) =>
      Buffer.isBuffer(arg) ? koffi.address(arg) : arg,
    );
    const result = Number(this.#syscall(number, a, b, c, d, e));
    if (result >= 0) return result;
    const code = getSystemErrorName(-koffi.errno());
    if (code === 'EINTR') return 0;
    const hint = name === 'io_setup' && code === 'EAGAIN' ? '; raise the sysctl fs.aio-max-nr' : '';
    throw new RationError('unavailable', `${name} failed: ${code}${hint}`);
  }
}

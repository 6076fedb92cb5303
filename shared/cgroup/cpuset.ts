import { RationError } from '../service/ration-error.js';

/** The most CPUs that Linux can be built for. */
export const MAX_CPUS = 8192;
/** Twice the length of a list that names every CPU. */
const MAX_TEXT = 80_000;
const ITEM = /^(\d+)(?:-(\d+)(?::(\d+)\/(\d+))?)?$/;

const lowBits = (count: number): bigint => (1n << BigInt(count)) - 1n;

/** An immutable set of CPUs or NUMA nodes, by number. */
export class CpuSet implements Iterable<number> {
  static readonly EMPTY = new CpuSet(0n);

  /** Not a `#private` field, so that a deep comparison sees it. */
  private constructor(private readonly bits: bigint) {}

  static of(ids: Iterable<number>): CpuSet {
    let bits = 0n;
    for (const id of ids) {
      if (!Number.isInteger(id) || id < 0 || id >= MAX_CPUS)
        throw new RationError('invalid', `${id} is not the number of a CPU, which is below ${MAX_CPUS}`);
      bits |= 1n << BigInt(id);
    }
    return new CpuSet(bits);
  }

  static union(sets: Iterable<CpuSet>): CpuSet {
    return [...sets].reduce((all, each) => all.with(each), CpuSet.EMPTY);
  }

  /** Reads Linux's list syntax: `0-3,8`, or `0-15:2/4` for the first two of every four. Blank text is empty. */
  static parse(text: string): CpuSet {
    const invalid = (why: string): RationError => {
      const shown = JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
      return new RationError('invalid', `${shown} is not a list of CPUs: ${why}`);
    };
    if (text.length > MAX_TEXT) throw invalid(`it has over ${MAX_TEXT} characters`);
    if (text.trim() === '') return CpuSet.EMPTY;
    let bits = 0n;
    for (const item of text.split(',')) {
      const [, from, to = from, usedText, groupText] = ITEM.exec(item.trim()) ?? [];
      if (from === undefined) throw invalid('write numbers and ranges, such as 0-3,8');
      const [first, last] = [Number(from), Number(to)];
      if (Math.max(first, last) >= MAX_CPUS) throw invalid(`no CPU has a number above ${MAX_CPUS - 1}`);
      if (first > last) throw invalid(`${first}-${last} runs backwards`);
      const length = last - first + 1;
      const [used, group] = [Number(usedText ?? length), Number(groupText ?? length)];
      if (group === 0 || used > group) throw invalid('in used/group, used is at most group, which is not 0');
      let pattern = lowBits(Math.min(used, length));
      for (let width = group; width < length; width *= 2) pattern |= pattern << BigInt(width);
      bits |= (pattern & lowBits(length)) << BigInt(first);
    }
    return new CpuSet(bits);
  }

  get size(): number {
    return this.bits.toString(2).replaceAll('0', '').length;
  }

  get isEmpty(): boolean {
    return this.bits === 0n;
  }

  has(id: number): boolean {
    return ((this.bits >> BigInt(id)) & 1n) === 1n;
  }

  with(other: CpuSet): CpuSet {
    return new CpuSet(this.bits | other.bits);
  }

  without(other: CpuSet): CpuSet {
    return new CpuSet(this.bits & ~other.bits);
  }

  within(other: CpuSet): CpuSet {
    return new CpuSet(this.bits & other.bits);
  }

  overlaps(other: CpuSet): boolean {
    return (this.bits & other.bits) !== 0n;
  }

  contains(other: CpuSet): boolean {
    return other.without(this).isEmpty;
  }

  equals(other: CpuSet): boolean {
    return this.bits === other.bits;
  }

  /** Its `count` lowest members. */
  first(count: number): CpuSet {
    return CpuSet.of([...this].slice(0, count));
  }

  *[Symbol.iterator](): Iterator<number> {
    const digits = this.bits.toString(2);
    for (let id = 0; id < digits.length; id++) if (digits[digits.length - 1 - id] === '1') yield id;
  }

  /** As the kernel prints it. */
  toString(): string {
    const ranges: { first: number; last: number }[] = [];
    for (const id of this) {
      const range = ranges.at(-1);
      if (range?.last === id - 1) range.last = id;
      else ranges.push({ first: id, last: id });
    }
    return ranges.map(({ first, last }) => (first === last ? first : `${first}-${last}`)).join(',');
  }

  toJSON(): string {
    return this.toString();
  }
}

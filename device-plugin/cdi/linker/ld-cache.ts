// glibc's /etc/ld.so.cache, as laid out in its dl-cache.h. NVIDIA's machines are all little-endian.
const MAGIC = 'glibc-ld.so.cache1.1';
const HEADER = { count: 20, stringBytes: 24, byteOrder: 28, extensions: 32, size: 48 };
const ENTRY = { flags: 0, name: 4, path: 8, osVersion: 12, hwcap: 16, size: 24 };
const LITTLE_ENDIAN = 2;

/** Before 2.32, ldconfig put a table in this older format first. No loader since 2.2 reads it. */
const OLD_MAGIC = 'ld.so-1.7.0';
const OLD = { count: 12, headerSize: 16, entrySize: 12 };

const EXTENSIONS_MAGIC = 0xeaa42174;
const SECTION = { tag: 0, offset: 8, bytes: 12, size: 16 };
const HWCAPS_TAG = 1;

/** An ELF library for this machine's 64-bit glibc. */
const NATIVE_FLAGS = process.arch === 'arm64' ? 0x0a03 : 0x0303;

/** A large image's cache has a few hundred KiB. Entries may share a string, so this also bounds their sum. */
export const MAX_CACHE_BYTES = 8 * 2 ** 20;

/** In any one table. A large image has a few thousand libraries. */
const MAX_CACHE_RECORDS = 65_536;

export interface CacheEntry {
  /** Like `path`, it holds one character for each byte. */
  readonly name: string;
  readonly path: string;
  readonly flags: number;
  readonly osVersion: number;
  readonly hwcap: bigint;
}

export interface LdCache {
  /** By descending name: the loader searches by halves, and takes the first of a name that suits it. */
  readonly entries: readonly CacheEntry[];
  /** The glibc-hwcaps subfolders, such as x86-64-v3, to which an entry's `hwcap` may point. */
  readonly hwcaps: readonly string[];
}

export const EMPTY_CACHE: LdCache = { entries: [], hwcaps: [] };

/** Throws if `file` is no cache. Every read is checked, since the file comes from a tenant's image. */
export function parseCache(file: Buffer): LdCache {
  if (file.length > MAX_CACHE_BYTES) throw new Error(`it has more than ${MAX_CACHE_BYTES} bytes`);
  const oldBytes = startsWith(file, OLD_MAGIC) ? OLD.headerSize + wordAt(file, OLD.count) * OLD.entrySize : 0;
  const table = file.subarray(alignUp(oldBytes, 8));
  if (!startsWith(table, MAGIC)) throw new Error('it has an unknown format');

  let budget = MAX_CACHE_BYTES;
  const stringAt = (offset: number): string => {
    const end = table.indexOf(0, offset);
    if (end < 0) throw new Error('a name lies outside it');
    budget -= end - offset;
    if (budget < 0) throw new Error('its names are too long');
    return table.toString('latin1', offset, end);
  };
  const entries = records(table, HEADER.size, wordAt(table, HEADER.count), ENTRY.size).map((entry) => ({
    name: stringAt(entry.readUInt32LE(ENTRY.name)),
    path: stringAt(entry.readUInt32LE(ENTRY.path)),
    flags: entry.readUInt32LE(ENTRY.flags),
    osVersion: entry.readUInt32LE(ENTRY.osVersion),
    hwcap: entry.readBigUInt64LE(ENTRY.hwcap),
  }));
  return { entries, hwcaps: hwcapsOffsets(file, table.readUInt32LE(HEADER.extensions)).map(stringAt) };
}

function hwcapsOffsets(file: Buffer, extensions: number): number[] {
  if (extensions === 0 || wordAt(file, extensions) !== EXTENSIONS_MAGIC) return [];
  const sections = records(file, extensions + 8, wordAt(file, extensions + 4), SECTION.size);
  const section = sections.find((each) => each.readUInt32LE(SECTION.tag) === HWCAPS_TAG);
  if (!section) return [];
  const count = section.readUInt32LE(SECTION.bytes) >>> 2;
  return records(file, section.readUInt32LE(SECTION.offset), count, 4).map((each) => each.readUInt32LE());
}

export function formatCache({ entries, hwcaps }: LdCache): Buffer {
  const stringsStart = HEADER.size + entries.length * ENTRY.size;
  let strings = '';
  const store = (text: string): number => {
    const offset = stringsStart + strings.length;
    strings += `${text}\0`;
    return offset;
  };

  const table = Buffer.alloc(stringsStart);
  for (const [index, { name, path, flags, osVersion, hwcap }] of entries.entries()) {
    const entry = table.subarray(HEADER.size + index * ENTRY.size);
    entry.writeUInt32LE(flags, ENTRY.flags);
    entry.writeUInt32LE(store(name), ENTRY.name);
    entry.writeUInt32LE(store(path), ENTRY.path);
    entry.writeUInt32LE(osVersion, ENTRY.osVersion);
    entry.writeBigUInt64LE(hwcap, ENTRY.hwcap);
  }
  const hwcapsNames = hwcaps.map(store);
  strings = strings.padEnd(alignUp(strings.length, 4), '\0');
  table.write(MAGIC, 'latin1');
  table.writeUInt32LE(entries.length, HEADER.count);
  table.writeUInt32LE(strings.length, HEADER.stringBytes);
  table.writeUInt8(LITTLE_ENDIAN, HEADER.byteOrder);

  const extensions = stringsStart + strings.length;
  table.writeUInt32LE(extensions, HEADER.extensions);
  const section = [HWCAPS_TAG, 0, extensions + 8 + SECTION.size, hwcaps.length * 4];
  const words = Uint32Array.from([EXTENSIONS_MAGIC, 1, ...section, ...hwcapsNames]);
  return Buffer.concat([table, Buffer.from(strings, 'latin1'), Buffer.from(words.buffer)]);
}

/** Adds the libraries `names` of `folder`, each ahead of any other of its name. */
export function withLibrariesFirst(cache: LdCache, folder: string, names: readonly string[]): LdCache {
  const added = names.map((name) => ({
    name,
    path: `${folder}/${name}`,
    flags: NATIVE_FLAGS,
    osVersion: 0,
    hwcap: 0n,
  }));
  const kept = cache.entries.filter(({ path }) => !path.startsWith(`${folder}/`));
  return { ...cache, entries: [...added, ...kept].sort((a, b) => compareNames(b.name, a.name)) };
}

/** glibc's order: runs of digits compare as numbers, and a digit comes after every other character. */
function compareNames(a: string, b: string): number {
  for (let i = 0, j = 0; ;) {
    const [left, right] = [tokenAt(a, i), tokenAt(b, j)];
    if (left.rank !== right.rank || left.rank === 0) return left.rank - right.rank;
    [i, j] = [left.end, right.end];
  }
}

function tokenAt(name: string, start: number): { rank: number; end: number } {
  let [number, end] = [0, start];
  for (let digit; (digit = name.charCodeAt(end) - 48) >= 0 && digit <= 9; end++)
    number = (number * 10 + digit) >>> 0;
  if (end > start) return { rank: 256 + number, end };
  const code = name.charCodeAt(start) || 0;
  // C's char has a sign on x86, and none on Arm.
  return { rank: code > 127 && process.arch !== 'arm64' ? code - 256 : code, end: start + 1 };
}

function records(bytes: Buffer, start: number, count: number, size: number): Buffer[] {
  if (start + count * size > bytes.length) throw new Error('it is cut short');
  if (count > MAX_CACHE_RECORDS) throw new Error(`it has more than ${MAX_CACHE_RECORDS} entries`);
  return Array.from({ length: count }, (_, index) => bytes.subarray(start + index * size));
}

function wordAt(bytes: Buffer, offset: number): number {
  if (offset + 4 > bytes.length) throw new Error('it is cut short');
  return bytes.readUInt32LE(offset);
}

function startsWith(bytes: Buffer, text: string): boolean {
  return bytes.toString('latin1', 0, text.length) === text;
}

function alignUp(offset: number, to: number): number {
  return Math.ceil(offset / to) * to;
}

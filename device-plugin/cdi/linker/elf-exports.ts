import { constants, type FileHandle, open } from 'node:fs/promises';

// Sizes and offsets are those of 64-bit little-endian ELF.
export const ELF = { header: 64, section: 64, symbol: 24 };
export const SHT_DYNSYM = 11;
const STT_FUNC = 2;
const NOTE_HEADER = 12;
/** A driver's tables have tens of KiB. Symbols may share a string, so this also bounds the sum of their names. */
const MAX_TABLE_BYTES = 8 * 2 ** 20;
/** A driver has about a thousand. */
const MAX_FUNCTIONS = 16_384;

export interface ElfExports {
  /** The processor that the library is for. */
  readonly machine: number;
  readonly functions: readonly string[];
}

async function readAt(file: FileHandle, offset: bigint | number, size: bigint | number): Promise<Buffer> {
  if (size > MAX_TABLE_BYTES) throw new Error(`it has a table of more than ${MAX_TABLE_BYTES} bytes`);
  if (BigInt(offset) + BigInt(size) > (await file.stat()).size) throw new Error('it is cut short');
  return (await file.read(Buffer.alloc(Number(size)), 0, Number(size), Number(offset))).buffer;
}

interface ElfFile {
  readonly header: Buffer;
  readonly sections: readonly Buffer[];
  readonly contentOf: (section: Buffer) => Promise<Buffer>;
}

/** Only the tables that `use` asks for are read: a driver is some 100 MB. */
async function withElf<T>(path: string, use: (elf: ElfFile) => Promise<T>): Promise<T> {
  // A container may hold a lease on the node's driver, which would make a blocking open wait.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const header = await readAt(file, 0, ELF.header);
    if (header.toString('latin1', 0, 6) !== '\x7fELF\x02\x01') throw new Error('it is not a 64-bit ELF file');
    const count = header.readUInt16LE(60);
    const table = await readAt(file, header.readBigUInt64LE(40), count * ELF.section);
    const sections = Array.from({ length: count }, (_, index) => table.subarray(index * ELF.section));
    const contentOf = (section: Buffer): Promise<Buffer> =>
      readAt(file, section.readBigUInt64LE(24), section.readBigUInt64LE(32));
    return await use({ header, sections, contentOf });
  } finally {
    await file.close();
  }
}

/** The text of the note in the section `name`. Undefined if there is no such section. */
export function readElfNote(path: string, name: string): Promise<string | undefined> {
  return withElf(path, async ({ header, sections, contentOf }) => {
    const table = sections[header.readUInt16LE(62)];
    const names = table ? await contentOf(table) : Buffer.alloc(0);
    const nameAt = (start: number): string => names.toString('latin1', start, start + name.length + 1);
    const section = sections.find((each) => nameAt(each.readUInt32LE(0)) === `${name}\0`);
    if (!section) return undefined;
    const note = await contentOf(section);
    if (note.length < NOTE_HEADER) throw new Error('it is cut short');
    // The owner's name comes first, padded to four bytes.
    const start = NOTE_HEADER + Math.ceil(note.readUInt32LE(0) / 4) * 4;
    return note.toString('utf8', start, start + note.readUInt32LE(4)).split('\0', 1)[0];
  });
}

/** The functions that a shared library defines. */
export function readElfExports(path: string): Promise<ElfExports> {
  return withElf(path, async ({ header, sections, contentOf }) => {
    const dynsym = sections.find((section) => section.readUInt32LE(4) === SHT_DYNSYM);
    const dynstr = dynsym && sections[dynsym.readUInt32LE(40)];
    if (!dynsym || !dynstr) throw new Error('it has no dynamic symbols');
    const [symbols, names] = [await contentOf(dynsym), await contentOf(dynstr)];

    const functions = new Set<string>();
    let budget = MAX_TABLE_BYTES;
    for (let at = 0; at + ELF.symbol <= symbols.length; at += ELF.symbol) {
      const isDefinedFunction =
        (symbols.readUInt8(at + 4) & 0xf) === STT_FUNC && symbols.readUInt16LE(at + 6) !== 0;
      if (!isDefinedFunction) continue;
      const start = symbols.readUInt32LE(at);
      const end = names.indexOf(0, start);
      if (end < 0) throw new Error('it has a name outside its table');
      budget -= end - start;
      if (budget < 0) throw new Error('its names are too long');
      functions.add(names.toString('latin1', start, end));
      if (functions.size > MAX_FUNCTIONS) throw new Error(`it has more than ${MAX_FUNCTIONS} functions`);
    }
    return { machine: header.readUInt16LE(18), functions: [...functions] };
  });
}

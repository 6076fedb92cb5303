import { ELF, type ElfExports, SHT_DYNSYM } from './elf-exports.js';
import { REAL_FOLDER, type StandInNames } from '../../native/stand-ins.js';

const [SHT_PROGBITS, SHT_STRTAB, SHT_HASH, SHT_DYNAMIC] = [1, 3, 5, 6];
const [PT_LOAD, PT_DYNAMIC, PT_GNU_STACK] = [1, 2, 0x6474e551];
const DT = { NEEDED: 1, HASH: 4, STRTAB: 5, SYMTAB: 6, STRSZ: 10, SYMENT: 11, SONAME: 14, RUNPATH: 29 };
const RUNPATH = `$ORIGIN:${REAL_FOLDER}`;
const [SEGMENT_SIZE, SEGMENT_COUNT, READ_WRITE, GLOBAL_FUNCTION] = [56, 3, 6, 0x12];
const [DYNSYM, DYNSTR, TEXT] = [1, 2, 3];

/** Little-endian fields, each given as its size in bytes and its value. */
function fields(...pairs: readonly (readonly [number, number])[]): Buffer {
  return Buffer.concat(
    pairs.map(([size, value]) => {
      const field = Buffer.alloc(size);
      field.writeUIntLE(value, 0, Math.min(size, 6));
      return field;
    }),
  );
}

/**
 * What a container with a share finds under each of libcuda's names. The stand-in will not do, as a linker must
 * find every function in the very file. Nor will the driver, as `dlopen` would then pass the stand-in by. This
 * library lists all functions for the linker, but its hash table is empty, so the loader finds none and goes on to
 * the stand-in.
 */
export function linkLibrary({ machine, functions }: ElfExports, { soname, standIn }: StandInNames): Buffer {
  const sectionNames = ['.dynsym', '.dynstr', '.text', '.hash', '.dynamic'];
  const offsets = new Map<string, number>();
  let text = '\0';
  for (const name of [...sectionNames, soname, standIn, RUNPATH, ...functions]) {
    offsets.set(name, text.length);
    text += `${name}\0`;
  }
  const nameAt = (name: string): number => offsets.get(name) ?? 0;

  const parts: Buffer[] = [];
  let end = ELF.header + SEGMENT_COUNT * SEGMENT_SIZE;
  /** Appends a part, and gives its place, which is the same in the file and in memory. */
  const add = (part: Buffer): { at: number; size: number } => {
    const at = end;
    parts.push(part, Buffer.alloc(-part.length & 7));
    end += part.length + (-part.length & 7);
    return { at, size: part.length };
  };

  const code = add(Buffer.alloc(8));
  const symbol = (name: string): Buffer =>
    fields([4, nameAt(name)], [1, GLOBAL_FUNCTION], [1, 0], [2, TEXT], [8, code.at], [8, 0]);
  const symbols = add(Buffer.concat([Buffer.alloc(ELF.symbol), ...functions.map(symbol)]));
  const strings = add(Buffer.from(text, 'latin1'));
  const chains = functions.length + 1;
  const hash = add(Buffer.concat([fields([4, 1], [4, chains]), Buffer.alloc(4 * (1 + chains))]));
  const tags = [
    ...[DT.NEEDED, nameAt(standIn), DT.SONAME, nameAt(soname), DT.RUNPATH, nameAt(RUNPATH), DT.HASH, hash.at],
    ...[DT.STRTAB, strings.at, DT.STRSZ, strings.size, DT.SYMTAB, symbols.at, DT.SYMENT, ELF.symbol, 0, 0],
  ];
  const dynamic = add(fields(...tags.map((word) => [8, word] as const)));

  const sections = [
    { ...symbols, type: SHT_DYNSYM, flags: 2, link: DYNSTR, info: 1, entry: ELF.symbol },
    { ...strings, type: SHT_STRTAB, flags: 2, link: 0, info: 0, entry: 0 },
    { ...code, type: SHT_PROGBITS, flags: 6, link: 0, info: 0, entry: 0 },
    { ...hash, type: SHT_HASH, flags: 2, link: DYNSYM, info: 0, entry: 4 },
    { ...dynamic, type: SHT_DYNAMIC, flags: 3, link: DYNSTR, info: 0, entry: 16 },
  ].map(({ at, size, type, flags, link, info, entry }, index) =>
    Buffer.concat([
      fields([4, nameAt(sectionNames[index] ?? '')], [4, type], [8, flags], [8, at], [8, at], [8, size]),
      fields([4, link], [4, info], [8, 8], [8, entry]),
    ]),
  );
  const segment = (type: number, { at, size }: typeof code, alignment: number): Buffer =>
    fields([4, type], [4, READ_WRITE], [8, at], [8, at], [8, at], [8, size], [8, size], [8, alignment]);

  return Buffer.concat([
    Buffer.from('\x7fELF\x02\x01\x01'.padEnd(16, '\0'), 'latin1'),
    // A shared object, with no entry point. Section names share the symbols' string table.
    fields([2, 3], [2, machine], [4, 1], [8, 0], [8, ELF.header], [8, end], [4, 0], [2, ELF.header]),
    fields([2, SEGMENT_SIZE], [2, SEGMENT_COUNT], [2, ELF.section], [2, sections.length + 1], [2, DYNSTR]),
    segment(PT_LOAD, { at: 0, size: end }, 0x10000),
    segment(PT_DYNAMIC, dynamic, 8),
    // Without this the loader would take the library to need an executable stack.
    segment(PT_GNU_STACK, { at: 0, size: 0 }, 16),
    ...parts,
    Buffer.alloc(ELF.section),
    ...sections,
  ]);
}

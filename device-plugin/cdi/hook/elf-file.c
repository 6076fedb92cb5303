#include "elf-file.h"

#include <elf.h>
#include <string.h>
#include <unistd.h>

#include "attempt.h"

/** A driver's tables have tens of KiB. Symbols may share a string, so this also bounds the sum of their names. */
#define MAX_TABLE_BYTES (8 << 20)
/** A driver has about a thousand. */
#define MAX_FUNCTIONS 16384

struct elf {
  const Elf64_Ehdr *header;
  const Elf64_Shdr *sections;
};

/** With a zero after it, so that every name in a table ends. */
static void *read_at(int fd, uint64_t offset, uint64_t size) {
  if (size > MAX_TABLE_BYTES) fail("it has a table of more than %d bytes", MAX_TABLE_BYTES);
  void *content = allocate(size + 1);
  if (offset > INT64_MAX || pread(fd, content, size, (off_t)offset) != (ssize_t)size) fail("it is cut short");
  return content;
}

static void *content_of(int fd, const Elf64_Shdr *section) {
  return read_at(fd, section->sh_offset, section->sh_size);
}

static struct elf read_elf(int fd) {
  const Elf64_Ehdr *header = read_at(fd, 0, sizeof *header);
  if (memcmp(header->e_ident, ELFMAG "\2\1", SELFMAG + 2) != 0) fail("it is not a 64-bit ELF file");
  return (struct elf){header, read_at(fd, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr))};
}

const char *read_note(int fd, const char *name) {
  const struct elf elf = read_elf(fd);
  if (elf.header->e_shstrndx >= elf.header->e_shnum) return NULL;
  const Elf64_Shdr *table = &elf.sections[elf.header->e_shstrndx];
  const char *names = content_of(fd, table);
  for (const Elf64_Shdr *section = elf.sections; section < elf.sections + elf.header->e_shnum; section++) {
    if (section->sh_name >= table->sh_size || !equals(names + section->sh_name, name)) continue;
    const Elf64_Nhdr *note = content_of(fd, section);
    if (section->sh_size < sizeof *note) fail("it is cut short");
    // The owner's name comes first, padded to four bytes.
    const uint64_t start = sizeof *note + ((note->n_namesz + 3ULL) & ~3ULL);
    if (start > section->sh_size) return "";
    const char *content = (const char *)note + start;
    return text("%.*s", (int)strnlen(content, note->n_descsz), content);
  }
  return NULL;
}

struct exports read_exports(int fd) {
  const struct elf elf = read_elf(fd);
  const Elf64_Shdr *dynsym = elf.sections, *const end = dynsym + elf.header->e_shnum;
  while (dynsym < end && dynsym->sh_type != SHT_DYNSYM) dynsym++;
  if (dynsym == end || dynsym->sh_link >= elf.header->e_shnum) fail("it has no dynamic symbols");
  const Elf64_Shdr *dynstr = &elf.sections[dynsym->sh_link];
  const Elf64_Sym *symbols = content_of(fd, dynsym);
  const char *names = content_of(fd, dynstr);

  struct exports exports = {.machine = elf.header->e_machine};
  size_t used = 0;
  for (const Elf64_Sym *symbol = symbols; symbol < symbols + dynsym->sh_size / sizeof *symbol; symbol++) {
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF) continue;
    if (symbol->st_name >= dynstr->sh_size) fail("it has a name outside its table");
    if ((used += strlen(names + symbol->st_name)) > MAX_TABLE_BYTES) fail("its names are too long");
    if (exports.functions.count == MAX_FUNCTIONS) fail("it has more than %d functions", MAX_FUNCTIONS);
    push(&exports.functions, names + symbol->st_name);
  }
  sort(&exports.functions);
  return exports;
}

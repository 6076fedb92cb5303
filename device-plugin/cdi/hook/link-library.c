#include "link-library.h"

#include <elf.h>
#include <string.h>

#include "attempt.h"

#define RUNPATH "$ORIGIN:" REAL_FOLDER

enum { TEXT = 1, DYNSYM, DYNSTR, HASH, DYNAMIC, SECTIONS };
enum { SEGMENTS = 3, TAGS = 9 };
static const char *const SECTION_NAMES[SECTIONS] = {"", ".text", ".dynsym", ".dynstr", ".hash", ".dynamic"};

/** Puts a section at `*end`. Its place is the same in the file and in memory. */
static Elf64_Shdr place(size_t *end, size_t size, Elf64_Shdr section) {
  section.sh_addr = section.sh_offset = *end;
  section.sh_size = size;
  section.sh_addralign = 8;
  section.sh_flags |= SHF_ALLOC;
  *end += (size + 7) & ~(size_t)7;
  return section;
}

static Elf64_Phdr segment(Elf64_Word type, size_t at, size_t size, size_t alignment) {
  return (Elf64_Phdr){type, PF_R | PF_W, at, at, at, size, size, alignment};
}

static Elf64_Word store(struct bytes *strings, const char *string) {
  const size_t start = strings->size;
  strings->size = (size_t)(stpcpy(strings->data + start, string) - strings->data) + 1;
  return (Elf64_Word)start;
}

struct bytes link_library(struct exports exports, const char *soname, const char *stand_in) {
  const size_t symbol_count = 1 + exports.functions.count;
  size_t string_bytes = strlen(soname) + strlen(stand_in) + strlen(RUNPATH) + 3;
  for (int i = 0; i < SECTIONS; i++) string_bytes += strlen(SECTION_NAMES[i]) + 1;
  FOR_EACH(name, exports.functions) string_bytes += strlen(name) + 1;

  size_t end = sizeof(Elf64_Ehdr) + SEGMENTS * sizeof(Elf64_Phdr);
  Elf64_Shdr sections[SECTIONS] = {0};
  sections[TEXT] = place(&end, 8, (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_flags = SHF_EXECINSTR});
  sections[DYNSYM] =
      place(&end, symbol_count * sizeof(Elf64_Sym),
            (Elf64_Shdr){.sh_type = SHT_DYNSYM, .sh_link = DYNSTR, .sh_info = 1, .sh_entsize = sizeof(Elf64_Sym)});
  sections[DYNSTR] = place(&end, string_bytes, (Elf64_Shdr){.sh_type = SHT_STRTAB});
  sections[HASH] =
      place(&end, 4 * (3 + symbol_count), (Elf64_Shdr){.sh_type = SHT_HASH, .sh_link = DYNSYM, .sh_entsize = 4});
  sections[DYNAMIC] = place(
      &end, TAGS * sizeof(Elf64_Dyn),
      (Elf64_Shdr){.sh_type = SHT_DYNAMIC, .sh_flags = SHF_WRITE, .sh_link = DYNSTR, .sh_entsize = sizeof(Elf64_Dyn)});
  char *const file = allocate(end + sizeof sections);

  // Section names share the symbols' string table.
  struct bytes strings = {file + sections[DYNSTR].sh_offset, 0};
  for (int i = 0; i < SECTIONS; i++) sections[i].sh_name = store(&strings, SECTION_NAMES[i]);
  const Elf64_Word needed_at = store(&strings, stand_in), soname_at = store(&strings, soname);
  const Elf64_Dyn tags[TAGS] = {
      {DT_NEEDED, {needed_at}},
      {DT_SONAME, {soname_at}},
      {DT_RUNPATH, {store(&strings, RUNPATH)}},
      {DT_HASH, {sections[HASH].sh_addr}},
      {DT_STRTAB, {sections[DYNSTR].sh_addr}},
      {DT_STRSZ, {string_bytes}},
      {DT_SYMTAB, {sections[DYNSYM].sh_addr}},
      {DT_SYMENT, {sizeof(Elf64_Sym)}},
  };
  memcpy(file + sections[DYNAMIC].sh_offset, tags, sizeof tags);
  Elf64_Sym *symbol = (Elf64_Sym *)(file + sections[DYNSYM].sh_offset);
  FOR_EACH(name, exports.functions) {
    *++symbol =
        (Elf64_Sym){store(&strings, name), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, TEXT, sections[TEXT].sh_addr, 0};
  }
  const uint32_t buckets_and_chains[] = {1, (uint32_t)symbol_count};
  memcpy(file + sections[HASH].sh_offset, buckets_and_chains, sizeof buckets_and_chains);

  const Elf64_Ehdr header = {
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_DYN,
      .e_machine = exports.machine,
      .e_version = EV_CURRENT,
      .e_phoff = sizeof header,
      .e_shoff = end,
      .e_ehsize = sizeof header,
      .e_phentsize = sizeof(Elf64_Phdr),
      .e_phnum = SEGMENTS,
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = SECTIONS,
      .e_shstrndx = DYNSTR,
  };
  const Elf64_Phdr segments[SEGMENTS] = {
      segment(PT_LOAD, 0, end, 0x10000),
      segment(PT_DYNAMIC, sections[DYNAMIC].sh_addr, sizeof tags, 8),
      // Without this the loader would take the library to need an executable stack.
      segment(PT_GNU_STACK, 0, 0, 16),
  };
  memcpy(file, &header, sizeof header);
  memcpy(file + sizeof header, segments, sizeof segments);
  memcpy(file + end, sections, sizeof sections);
  return (struct bytes){file, end + sizeof sections};
}

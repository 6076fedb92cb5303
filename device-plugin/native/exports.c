#include "exports.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The linker's name for the start of this library in memory. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
#define BASE ((uintptr_t)&__ehdr_start)

/* Some loaders relocate these entries, and some do not. */
static uintptr_t table_of(ElfW(Sxword) tag) {
  const ElfW(Dyn) *entry = _DYNAMIC;
  while (entry->d_tag != tag) entry++;
  return entry->d_un.d_ptr < BASE ? BASE + entry->d_un.d_ptr : entry->d_un.d_ptr;
}

static int protection_at(uintptr_t address) {
  const ElfW(Phdr) *segment = (const ElfW(Phdr) *)(BASE + __ehdr_start.e_phoff);
  while (segment->p_type != PT_LOAD || address - BASE - segment->p_vaddr >= segment->p_memsz) segment++;
  return PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

/* A symbol with no value defines nothing. Where the table cannot be made writable, the export stays. */
void withdraw_export(const char *name) {
  const char *names = (const char *)table_of(DT_STRTAB);
  ElfW(Sym) *symbol = (ElfW(Sym) *)table_of(DT_SYMTAB);
  while (strcmp(names + symbol->st_name, name) != 0) symbol++;

  uintptr_t address = (uintptr_t)&symbol->st_value;
  size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
  void *page = (void *)(address - address % page_size);
  int protection = protection_at(address);
  if (mprotect(page, page_size, protection | PROT_WRITE) != 0) return;
  symbol->st_value = 0;
  mprotect(page, page_size, protection);
}

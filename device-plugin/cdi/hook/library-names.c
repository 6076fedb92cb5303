#include "library-names.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "list.h"

static const char *const CUDA_STEMS[] = {
    LIBCUDA_STEM,           "libcudadebugger.so",    "libnvidia-ptxjitcompiler.so", "libnvidia-nvvm.so",
    "libnvidia-gpucomp.so", "libnvidia-tileiras.so", "libnvidia-nvvm[0-9]*.so",     "libnvidia-pkcs11*.so",
};

size_t stem_length(const char *name) {
  const size_t length = strlen(name);
  size_t end = length;
  while (end > 0 && strchr(DIGITS ".", name[end - 1])) end--;
  return name[end] == '.' && end >= 3 && after(name + end - 3, ".so") ? end : length;
}

bool have_same_stem(const char *a, const char *b) {
  const size_t length = stem_length(a);
  return strncmp(a, b, length) == 0 && stem_length(b) == length;
}

const char *libcuda_version(const char *name) {
  const char *const version = after(name, LIBCUDA_STEM ".");
  // Three digits, since Tegra's libcuda.so.1.1 shares its ending with libraries such as libssl.
  if (!version || strspn(version, DIGITS) < 3) return NULL;
  const char *at = version;
  for (int parts = 1; parts <= 3; parts++, at++) {
    const size_t digits = strspn(at, DIGITS);
    if (digits < 1 || digits > 4) return NULL;
    if (*(at += digits) != '.') return *at == '\0' && parts > 1 ? version : NULL;
  }
  return NULL;
}

bool is_cuda_library(const char *name) {
  char stem[64] = "";
  if (stem_length(name) >= sizeof stem) return false;
  memcpy(stem, name, stem_length(name));
  for (size_t i = 0; i < COUNT(CUDA_STEMS); i++)
    if (fnmatch(CUDA_STEMS[i], stem, 0) == 0) return true;
  return false;
}

int compare_versions(const char *a, const char *b) {
  for (char *rest_a, *rest_b;; a = rest_a + 1, b = rest_b + 1) {
    const unsigned long x = strtoul(a, &rest_a, 10), y = strtoul(b, &rest_b, 10);
    if (x != y) return x < y ? -1 : 1;
    if (*rest_a != '.' || *rest_b != '.') return (*rest_a == '.') - (*rest_b == '.');
  }
}

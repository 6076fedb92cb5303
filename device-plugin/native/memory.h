/* The memory cap. A charge comes before the driver's allocation, and a release after its free. */
#ifndef MEMORY_H
#define MEMORY_H

#include "driver.h"
#include "holdings.h"
#include "share.h"

/* Charges `bytes` if they fit, if need be by making the driver give up what it has cached. */
bool memory_charge(uint64_t bytes);
/* The same for bytes that the driver has already taken, which are charged even if they do not fit. */
bool memory_charge_taken(uint64_t bytes);

/* Ends an allocation that was charged `bytes`: notes `*key` if the driver's `result` is good, else refunds. */
CUresult memory_settle(CUresult result, enum kind kind, const handle *key, uint64_t bytes);

/* Ends a free. Its holding is taken out beforehand, as the driver may give the handle to another thread at once. */
CUresult memory_freed(CUresult result, const struct holding *holding);

/* The whole of a wrapper whose real function `name` makes `*key` out of `bytes`. */
#define RETURN_ALLOCATED(kind, key, bytes, name, ...)                                                        \
  REQUIRE_SHARE();                                                                                           \
  uint64_t charge = (bytes);                                                                                 \
  if (!memory_charge(charge)) return CUDA_ERROR_OUT_OF_MEMORY;                                               \
  return memory_settle(REAL(name, __VA_ARGS__), kind, key, charge)

/* The whole of a wrapper whose real function `name` frees `key`. */
#define RETURN_FREED(kind, key, name, ...)                                                                   \
  REQUIRE_SHARE();                                                                                           \
  struct holding holding;                                                                                    \
  bool held = holdings_take(kind, key, &holding);                                                            \
  return memory_freed(REAL(name, __VA_ARGS__), held ? &holding : NULL)

/* A product that cannot wrap around to something that fits. */
static inline uint64_t times(uint64_t a, uint64_t b) { return b && a > UINT64_MAX / b ? UINT64_MAX : a * b; }

#endif

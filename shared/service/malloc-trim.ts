import koffi from 'koffi';

const PERIOD_MS = 30_000;

/** glibc keeps freed memory that lies below memory in use. After a burst of pods that is several MiB, so ask for it back. */
export function trimMallocRegularly(): void {
  try {
    const trim = koffi.load(null).func('int malloc_trim(size_t padding)');
    setInterval(() => void trim(0), PERIOD_MS).unref();
  } catch {
    // Only glibc has it.
  }
}

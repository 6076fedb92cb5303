/** Gives a function that calls `make` at its first call, and returns that value from then on. */
export function lazy<T extends object>(make: () => T): () => T {
  let value: T | undefined;
  return () => (value ??= make());
}

/** A GPU's UUID in lower case, whole or cut short after its first group, as messages print it. */
export function parseUuidPrefix(text: string): string | undefined {
  return /^GPU-[\da-f]{8}[\da-f-]{0,28}$/i.test(text) ? text.toLowerCase() : undefined;
}

export function hasUuidPrefix(uuid: string, prefix: string): boolean {
  return uuid.toLowerCase().startsWith(prefix);
}

/** A UUID's first group tells a node's GPUs apart, and an Event has room for only 1,024 characters. */
export function shortUuid(uuid: string): string {
  return uuid.slice(0, 12);
}

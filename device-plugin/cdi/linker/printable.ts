const MAX_LENGTH = 1000;

/** A text or an error's message as one line that is safe on a terminal. It may quote an image's file names. */
export function printable(what: unknown): string {
  return (what instanceof Error ? what.message : String(what)).slice(0, MAX_LENGTH).replace(/\p{C}/gu, '?');
}

import { checkSize } from '../service/bounded-read.js';

/** Up to the next bracket, or to a string that has an escape or goes on in the next chunk. */
const OUTSIDE_STRING = /(?:[^"[\]{}]+|"[^"\\]*")*/y;
/** Up to the closing quote, or to a backslash that ends the chunk. */
const INSIDE_STRING = /(?:[^"\\]+|\\[^])*/y;

/**
 * Cuts a list's JSON into its items as the bytes arrive. A tenant decides how many objects a list has and how large
 * they are, so it is never in memory whole. `items` is the only array at a list's top level.
 */
export class ListSplitter {
  readonly #maxBytes: number;
  readonly #envelope = { parts: new Array<Buffer>(), size: 0 };
  #item = { parts: new Array<Buffer>(), size: 0 };
  #depth = 0;
  #inItems = false;
  #inString = false;
  /** The last chunk ended in a backslash. */
  #escaped = false;

  /** `maxBytes` bounds each item, and the rest of the list. */
  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** The list with no items, once all of it has been taken. */
  get envelope(): string {
    return Buffer.concat(this.#envelope.parts).toString();
  }

  /** Yields the text of each item that ends in `chunk`. */
  *take(chunk: Buffer): Generator<string> {
    if (chunk.length === 0) return;
    // One character for each byte. No byte of a longer UTF-8 sequence is ASCII.
    const text = chunk.toString('latin1');
    let keptUpTo = 0;
    const keepUpTo = (end: number): void => {
      this.#keep(chunk.subarray(keptUpTo, end));
      keptUpTo = end;
    };
    let at = this.#escaped ? 1 : 0;
    this.#escaped = false;
    for (; at < text.length; at++) {
      const skipped = this.#inString ? INSIDE_STRING : OUTSIDE_STRING;
      skipped.lastIndex = at;
      skipped.test(text);
      at = skipped.lastIndex;
      const sign = text[at];
      if (sign === '"') this.#inString = !this.#inString;
      else if (sign === '\\') this.#escaped = true;
      else if (sign === '{' || sign === '[') {
        if (this.#depth === 1 && sign === '[') {
          keepUpTo(at + 1);
          this.#inItems = true;
        } else if (this.#depth === 2 && this.#inItems) keepUpTo(at);
        this.#depth++;
      } else if (sign !== undefined) {
        if (this.#depth === 3 && this.#inItems) {
          keepUpTo(at + 1);
          const item = Buffer.concat(this.#item.parts).toString();
          this.#item = { parts: [], size: 0 };
          yield item;
        } else if (this.#depth === 2 && this.#inItems) {
          keepUpTo(at);
          this.#inItems = false;
        }
        this.#depth--;
      }
    }
    keepUpTo(text.length);
  }

  #keep(bytes: Buffer): void {
    // Between two items there is only a comma.
    if (this.#inItems && this.#depth === 2) return;
    const into = this.#inItems ? this.#item : this.#envelope;
    checkSize('an object in the list', (into.size += bytes.length), this.#maxBytes);
    into.parts.push(bytes);
  }
}

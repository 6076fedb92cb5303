import { excerpt } from '../../shared/service/excerpt.js';

/** An excerpt that is to stay in memory. It is a copy, since V8 keeps all of a string while a slice of it lives. */
export function keptExcerpt(text: string, maxLength: number): string {
  return Buffer.from(excerpt(text, maxLength)).toString();
}

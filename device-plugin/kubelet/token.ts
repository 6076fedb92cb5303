import { randomBytes } from 'node:crypto';
import * as z from 'zod';

export const CDI_KIND = 'kube-ration.io/gpu';

/** Names one container's allocation. It becomes part of file names, so nothing else may pass for one. */
export const token = z
  .string()
  .regex(/^t[0-9a-f]{14}-[0-9a-f]{12}$/)
  .brand<'Token'>();
export type Token = z.infer<typeof token>;

/** Tokens sort in the order in which they were issued, because kubelet's checkpoint keeps no order. */
export function tokenIssuer(now: () => number = Date.now): () => Token {
  let sequence = 0;
  return () => {
    sequence = Math.max(sequence + 1, now() * 1000);
    return token.parse(`t${sequence.toString(16).padStart(14, '0')}-${randomBytes(6).toString('hex')}`);
  };
}

export function cdiName(issued: Token): string {
  return `${CDI_KIND}=${issued}`;
}

export function tokenOfCdiName(name: string): Token | undefined {
  const prefix = `${CDI_KIND}=`;
  return name.startsWith(prefix) ? token.safeParse(name.slice(prefix.length)).data : undefined;
}

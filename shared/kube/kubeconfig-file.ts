import { readFileSync } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { CORE_SCHEMA, loadAll, Type } from 'js-yaml';
import * as z from 'zod';
import { messageOf, RationError } from '../service/ration-error.js';

const TRUE = /^(y|Y|yes|Yes|YES|on|On|ON|true|True|TRUE)$/;
const FALSE = /^(n|N|no|No|NO|off|Off|OFF|false|False|FALSE)$/;

/** kubectl's YAML has the `<<` and the booleans of YAML 1.1, and no dates: a name such as 2024-01-01 is text. */
const SCHEMA = CORE_SCHEMA.extend({
  implicit: [
    new Type('tag:yaml.org,2002:merge', { kind: 'scalar', resolve: (text) => text === '<<' }),
    new Type('tag:yaml.org,2002:bool', {
      kind: 'scalar',
      resolve: (text: string) => TRUE.test(text) || FALSE.test(text),
      construct: (text: string) => TRUE.test(text),
    }),
  ],
});

/** An entry is checked only if it is used. */
const entries = z.array(z.record(z.string(), z.unknown()).nullable()).nullish();
export const fileSchema = z.looseObject({
  apiVersion: z.literal('v1').nullish(),
  kind: z.literal('Config').nullish(),
  clusters: entries,
  contexts: entries,
  users: entries,
  'current-context': z.string().nullish(),
  preferences: z.unknown().optional(),
  extensions: z.unknown().optional(),
});
export type KubeconfigFile = z.infer<typeof fileSchema>;

/** YAML or JSON. As for kubectl, the first document counts, and the last of two equal keys. */
export function parseYaml(text: string): unknown {
  return loadAll(text, null, { schema: SCHEMA, json: true })[0];
}

/** `undefined` if the file has nothing but comments and blank lines. */
export function readKubeconfigFile(path: string): KubeconfigFile | undefined {
  try {
    const document = parseYaml(legacyHookDecode(readFileSync(path)));
    if (document === undefined || document === null) return undefined;
    const parsed = fileSchema.safeParse(document);
    if (parsed.success) return parsed.data;
    throw new Error(flawsIn(parsed.error));
  } catch (error) {
    // A YAML error goes on to quote the file, tokens included.
    const [reason] = messageOf(error).split('\n');
    throw new RationError('invalid', `cannot load kubeconfig ${path}: ${reason ?? ''}`);
  }
}

/** Names the fields, and quotes no value. */
export function flawsIn({ issues }: z.ZodError): string {
  return issues
    .map(({ path, message }) => (path.length > 0 ? `${path.join('.')}: ${message}` : message))
    .join('; ');
}

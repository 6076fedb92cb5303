import { existsSync, readFileSync } from 'node:fs';
import { delimiter, dirname, resolve } from 'node:path';
import {
  type Cluster,
  type Context,
  newClusters,
  newContexts,
  newUsers,
  type User,
} from '@kubernetes/client-node/dist/config_types.js';
import { load } from 'js-yaml';
import * as z from 'zod';
import { messageOf, RationError } from '../service/ration-error.js';

/** An API server, and who we are to it. */
export interface Access {
  cluster: Cluster;
  user: User | undefined;
  /** The headers that make requests act as another user. */
  impersonation?: Record<string, string[]>;
}

const userEntrySchema = z.object({
  name: z.string(),
  user: z
    .looseObject({
      tokenFile: z.string().optional(),
      as: z.string().nullish(),
      'as-uid': z.string().nullish(),
      'as-groups': z.array(z.string()).nullish(),
      'as-user-extra': z.record(z.string(), z.array(z.string())).nullish(),
    })
    .nullish(),
});
/** An entry of `users`, with the path of its kubeconfig. The files that it names are not read yet. */
type UserEntry = z.infer<typeof userEntrySchema> & { path: string };

interface Kubeconfig {
  clusters: Cluster[];
  users: UserEntry[];
  contexts: Context[];
  currentContext: string;
}

const fileSchema = z.object({
  clusters: z.unknown().optional(),
  contexts: z.unknown().optional(),
  users: z.array(userEntrySchema).nullish(),
  'current-context': z.string().nullish(),
});

/** The current context of a list of files, as in `$KUBECONFIG`. As for kubectl, the first to name something wins. */
export function readKubeconfigs(list: string): Access {
  const paths = list.split(delimiter).filter(Boolean);
  // kubectl passes over the files of a list that are missing or empty.
  const present = paths.filter((path) => existsSync(path));
  const files = (present.length > 0 ? present : paths).flatMap((path) => readKubeconfig(path) ?? []);
  const flaw = (why: string): RationError =>
    new RationError('invalid', `cannot use kubeconfig ${list}: ${why}`);
  function named<T extends { name: string }>(kind: string, name: string, known: readonly T[]): T {
    const found = known.find((each) => each.name === name);
    if (found) return found;
    const names = [...new Set(known.map((each) => each.name))].join(', ') || 'none';
    throw flaw(`there is no ${kind} ${JSON.stringify(name)}; its ${kind}s are: ${names}`);
  }

  if (files.length === 0) throw flaw('it is empty');
  const current = files.map(({ currentContext }) => currentContext).find(Boolean);
  if (!current) throw flaw('it sets no current-context');
  const context = named(
    'context',
    current,
    files.flatMap(({ contexts }) => contexts),
  );
  const cluster = named(
    'cluster',
    context.cluster,
    files.flatMap(({ clusters }) => clusters),
  );
  if (!context.user) return { cluster, user: undefined };
  // With a mistyped user the agent would go on as anonymous, and the API server would blame its rights.
  const entry = named(
    'user',
    context.user,
    files.flatMap(({ users }) => users),
  );
  return { cluster, user: readUser(entry), impersonation: impersonationHeaders(entry) };
}

/** `undefined` for a file with nothing but comments and blank lines. */
function readKubeconfig(path: string): Kubeconfig | undefined {
  return namingFile(path, () => {
    const document = load(readFileSync(path, 'utf8'));
    if (document === undefined || document === null) return undefined;
    const parsed = fileSchema.safeParse(document);
    if (!parsed.success) throw new Error(z.prettifyError(parsed.error).replace(/\s+/g, ' '));
    const { data } = parsed;
    return {
      clusters: newClusters(data.clusters).map((cluster) => ({
        ...cluster,
        caFile: beside(path, cluster.caFile),
      })),
      users: (data.users ?? []).map((entry) => ({ ...entry, path })),
      contexts: newContexts(data.contexts),
      currentContext: data['current-context'] ?? '',
    };
  });
}

function readUser(entry: UserEntry): User {
  const { name, path } = entry;
  return namingFile(path, () => {
    const [user = { name }] = newUsers([entry]);
    // client-node overlooks a user's `tokenFile`.
    const tokenFile = beside(path, entry.user?.tokenFile);
    const token = tokenFile ? readFileSync(tokenFile, 'utf8').trim() : user.token;
    return { ...user, token, certFile: beside(path, user.certFile), keyFile: beside(path, user.keyFile) };
  });
}

/** client-node knows only `as`. */
function impersonationHeaders({ user }: UserEntry): Record<string, string[]> {
  const headers: Record<string, string[]> = {};
  if (user?.as) headers['Impersonate-User'] = [user.as];
  if (user?.['as-uid']) headers['Impersonate-Uid'] = [user['as-uid']];
  if (user?.['as-groups']) headers['Impersonate-Group'] = user['as-groups'];
  for (const [key, values] of Object.entries(user?.['as-user-extra'] ?? {}))
    headers[`Impersonate-Extra-${encodeURIComponent(key)}`] = values;
  return headers;
}

/** A relative path in a kubeconfig starts at that file's folder. */
function beside(kubeconfig: string, file: string | undefined): string | undefined {
  return file && resolve(dirname(kubeconfig), file);
}

/** Runs `read`, and names the kubeconfig in any error. */
function namingFile<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    // A YAML error goes on to quote the file, tokens included.
    const [reason] = messageOf(error).split('\n');
    throw new RationError('invalid', `cannot load kubeconfig ${path}: ${reason ?? ''}`);
  }
}

import * as z from 'zod';

/** To kubectl, a field that is null or empty is not set. */
const text = z
  .string()
  .nullish()
  .transform((value) => (value === '' ? undefined : (value ?? undefined)))
  .optional();
const texts = z.array(z.string()).nullish();
const flag = z.boolean().nullish();
const base64 = text
  .transform((value) => value?.replace(/[\r\n]/g, ''))
  .pipe(z.base64('expected base64').optional())
  .optional();
const extensions = z.array(z.object({ name: text, extension: z.unknown().optional() })).nullish();

export const contextSchema = z.object({
  cluster: text,
  user: text,
  namespace: z.unknown().optional(),
  extensions,
});

export const clusterSchema = z
  .object({
    server: z.string('expected the URL of the API server').min(1, 'expected the URL of the API server'),
    'tls-server-name': text,
    'insecure-skip-tls-verify': flag,
    'certificate-authority': text,
    'certificate-authority-data': base64,
    'proxy-url': text.refine(
      (url) => url === undefined || (/^(https?|socks5):\/\//i.test(url) && URL.canParse(url)),
      'expected an http, https or socks5 URL',
    ),
    /** Our requests never ask for compression. */
    'disable-compression': flag,
    extensions,
  })
  .superRefine((cluster, context) => {
    exclusive(
      context,
      cluster,
      'certificate-authority',
      'certificate-authority-data',
      'insecure-skip-tls-verify',
    );
  });

export const EXEC_VERSIONS = [
  'client.authentication.k8s.io/v1beta1',
  'client.authentication.k8s.io/v1',
] as const;

export const execSchema = z.object({
  command: z.string().min(1),
  args: texts,
  env: z.array(z.object({ name: z.string().min(1), value: text })).nullish(),
  apiVersion: z.enum(EXEC_VERSIONS).nullish(),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text.pipe(z.enum(['Never', 'IfAvailable', 'Always']).optional()).optional(),
});
export type ExecConfig = z.infer<typeof execSchema>;

export const oidcSchema = z.object({
  name: z.literal(
    'oidc',
    'kubectl has only oidc; gcp and azure gave way to the plugins gke-gcloud-auth-plugin and kubelogin',
  ),
  config: z.looseObject({
    'idp-issuer-url': z.string().min(1),
    'client-id': z.string().min(1),
    'client-secret': text,
    'id-token': text,
    'refresh-token': text,
    'idp-certificate-authority': text,
    'idp-certificate-authority-data': base64,
  }),
});
export type OidcConfig = z.infer<typeof oidcSchema>['config'];

export const userSchema = z
  .object({
    'client-certificate': text,
    'client-certificate-data': base64,
    'client-key': text,
    'client-key-data': base64,
    token: text,
    tokenFile: text,
    username: text,
    password: text,
    as: text,
    'as-uid': text,
    'as-groups': texts,
    'as-user-extra': z.record(z.string(), texts).nullish(),
    'auth-provider': oidcSchema.nullish(),
    exec: execSchema.nullish(),
    extensions,
  })
  .superRefine((user, context) => {
    exclusive(context, user, 'client-certificate', 'client-certificate-data');
    exclusive(context, user, 'client-key', 'client-key-data');
    exclusive(context, user, 'exec', 'auth-provider');
    exclusive(context, user, user.token ? 'token' : 'tokenFile', user.username ? 'username' : 'password');
    if (
      (user['client-certificate'] ?? user['client-certificate-data']) &&
      !(user['client-key'] ?? user['client-key-data'])
    )
      context.addIssue('a client certificate needs client-key or client-key-data');
    if (!user.as && (user['as-uid'] ?? user['as-groups']?.[0] ?? Object.keys(user['as-user-extra'] ?? {})[0]))
      context.addIssue('as-uid, as-groups and as-user-extra need as, the user to impersonate');
  });
export type UserConfig = z.infer<typeof userSchema>;

function exclusive<T>(context: z.RefinementCtx, entry: T, ...keys: (keyof T & string)[]): void {
  const given = keys.filter((key) => entry[key]);
  if (given.length > 1) context.addIssue(`${given.join(' and ')} exclude each other`);
}

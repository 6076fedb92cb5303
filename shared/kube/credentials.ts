import { readFileSync } from 'node:fs';
import { runCredentialPlugin } from './credential-plugin.js';
import { type IssuedCredential, IssuedCredentials } from './issued-credentials.js';
import type { UserConfig } from './kubeconfig-entries.js';
import type { Access } from './kubeconfig.js';
import { type ClientCertificate, readPem } from './pem.js';

/** Who one request is from. */
export interface Identity extends ClientCertificate {
  headers: Record<string, string | string[]>;
  issued?: IssuedCredential;
}

/** The credentials of a kubeconfig's user or a pod's account, as they are at each request. */
export class Credentials {
  readonly #user: UserConfig;
  readonly #issued: IssuedCredentials | undefined;
  #token: string | undefined;

  constructor(access: Access) {
    const { user, origin } = access;
    const { exec, 'auth-provider': oidc } = user;
    this.#user = user;
    this.#token = user.token;
    if (exec) this.#issued = new IssuedCredentials((limits) => runCredentialPlugin(exec, access, limits));
    else if (oidc && origin)
      this.#issued = new IssuedCredentials(async ({ timeoutMs }) =>
        (await import('./oidc.js')).oidcToken(oidc.config, origin, timeoutMs),
      );
  }

  /** A credential plugin or an identity provider has `timeoutMs` to answer. */
  async identity(timeoutMs: number, signal: AbortSignal | undefined): Promise<Identity> {
    const written = this.written();
    if (!this.#issued) return written;
    const issued = await this.#issued.get(timeoutMs, signal);
    const { token, cert = written.cert, key = written.key } = issued;
    return { headers: { ...written.headers, ...(token && bearer(token)) }, cert, key, issued };
  }

  /** The server has answered 401. */
  reject({ issued }: Identity): void {
    if (issued) this.#issued?.forget(issued);
  }

  /** What the kubeconfig and its files hold themselves. */
  written(): Identity {
    const user = this.#user;
    const token = this.#readToken();
    const login = user.username && Buffer.from(`${user.username}:${user.password ?? ''}`).toString('base64');
    const cert = readPem(user['client-certificate'], user['client-certificate-data']);
    return {
      headers: {
        ...(login && { authorization: `Basic ${login}` }),
        ...(token && bearer(token)),
        ...impersonation(user),
      },
      cert,
      key: cert && readPem(user['client-key'], user['client-key-data']),
    };
  }

  /** As for kubectl, the file goes before `token`, and its last token holds while it cannot be read. */
  #readToken(): string | undefined {
    const { tokenFile } = this.#user;
    if (!tokenFile) return this.#token;
    try {
      const token = readFileSync(tokenFile, 'utf8').trim();
      if (!token) throw new Error(`the token file ${tokenFile} is empty`);
      this.#token = token;
    } catch (error) {
      if (this.#token === undefined) throw error;
    }
    return this.#token;
  }
}

function bearer(token: string): Identity['headers'] {
  return { authorization: `Bearer ${token.trim()}` };
}

function impersonation(user: UserConfig): Identity['headers'] {
  // A header's name may hold no parenthesis, which encodeURIComponent leaves.
  const escaped = (key: string): string =>
    encodeURIComponent(key).replaceAll('(', '%28').replaceAll(')', '%29');
  const headers: Record<string, string[] | null | undefined> = {
    'impersonate-user': user.as ? [user.as] : [],
    'impersonate-uid': user['as-uid'] ? [user['as-uid']] : [],
    'impersonate-group': user['as-groups'],
  };
  for (const [key, values] of Object.entries(user['as-user-extra'] ?? {})) {
    const name = `impersonate-extra-${escaped(key).toLowerCase()}`;
    headers[name] = [...(headers[name] ?? []), ...(values ?? [])];
  }
  // Node sends each character of a header as one byte, and the API server reads UTF-8.
  const bytes = (value: string): string => Buffer.from(value).toString('latin1');
  return Object.fromEntries(
    Object.entries(headers).map(([name, values]) => [name, (values ?? []).map(bytes)]),
  );
}

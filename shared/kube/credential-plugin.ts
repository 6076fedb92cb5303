import { execFile } from 'node:child_process';
import type { User } from '@kubernetes/client-node/dist/config_types.js';
import * as z from 'zod';
import { excerpt } from '../service/excerpt.js';
import { RationError } from '../service/ration-error.js';

const execSchema = z.object({
  command: z.string().min(1),
  args: z.array(z.coerce.string()).nullish(),
  env: z.array(z.object({ name: z.string(), value: z.coerce.string() })).nullish(),
});
const authProviderSchema = z.object({ config: z.object({ exec: z.unknown() }) });
const execCredentialSchema = z.object({
  status: z.object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.string().nullish(),
  }),
});
type ExecCredential = z.infer<typeof execCredentialSchema>['status'];

/** A kubeconfig's `exec` program. client-node would run it with no deadline, and with no way to end it. */
export class CredentialPlugin {
  readonly #user: User;
  readonly #exec: z.infer<typeof execSchema>;
  #cached: ExecCredential | undefined;

  private constructor(user: User, exec: z.infer<typeof execSchema>) {
    this.#user = user;
    this.#exec = exec;
  }

  /** `undefined` if the user has no plugin. */
  static of(user: User): CredentialPlugin | undefined {
    const exec: unknown = user.exec ?? authProviderSchema.safeParse(user.authProvider).data?.config.exec;
    if (!exec) return undefined;
    const parsed = execSchema.safeParse(exec);
    if (parsed.success) return new CredentialPlugin(user, parsed.data);
    const why = z.prettifyError(parsed.error).replace(/\s+/g, ' ');
    throw new RationError('invalid', `cannot read the exec of kubeconfig user "${user.name}": ${why}`);
  }

  /** The user, with the plugin's token or certificate in place of the plugin. */
  async user(timeoutMs: number, signal: AbortSignal | undefined): Promise<User> {
    const isFresh = Date.parse(this.#cached?.expirationTimestamp ?? '') > Date.now();
    if (!this.#cached || !isFresh) this.#cached = this.#parse(await this.#run(timeoutMs, signal));
    const { token, clientCertificateData: cert, clientKeyData: key } = this.#cached;
    return {
      ...this.#user,
      exec: undefined,
      authProvider: undefined,
      ...(token && !this.#user.token && { token }),
      ...(cert && { certFile: undefined, certData: Buffer.from(cert).toString('base64') }),
      ...(key && { keyFile: undefined, keyData: Buffer.from(key).toString('base64') }),
    };
  }

  #run(timeoutMs: number, signal: AbortSignal | undefined): Promise<string> {
    const { command, args, env } = this.#exec;
    const variables = Object.fromEntries((env ?? []).map(({ name, value }) => [name, value]));
    return new Promise((resolve, reject) => {
      const child = execFile(
        command,
        args,
        { env: { ...process.env, ...variables }, timeout: timeoutMs, killSignal: 'SIGKILL', signal },
        (error, stdout, stderr) => {
          if (!error) return resolve(stdout);
          // After a failed exit, Node's own message quotes the arguments, which may hold a secret.
          const cause =
            typeof error.code === 'string' ? error.message : `ended with ${error.code ?? error.signal ?? ''}`;
          const why = error.killed
            ? `gave no answer within ${timeoutMs} ms`
            : `failed: ${excerpt(stderr.trim(), 500) || cause}`;
          reject(new Error(`credential plugin ${command} ${why}`));
        },
      );
      child.stdin?.end();
    });
  }

  #parse(output: string): ExecCredential {
    try {
      return execCredentialSchema.parse(JSON.parse(output)).status;
    } catch {
      // A JSON error quotes its input, which may be a token.
      throw new Error(`credential plugin ${this.#exec.command} printed no ExecCredential`);
    }
  }
}

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { isatty } from 'node:tty';
import { stripVTControlCharacters } from 'node:util';
import * as z from 'zod';
import { textBounded } from '../service/bounded-read.js';
import { codeOf, messageOf } from '../service/ration-error.js';
import { unlessAborted } from '../service/unless-aborted.js';
import type { IssuedCredential, IssueLimits } from './issued-credentials.js';
import { EXEC_VERSIONS, type ExecConfig } from './kubeconfig-entries.js';
import { flawsIn, parseYaml } from './kubeconfig-file.js';
import type { Access } from './kubeconfig.js';
import { readPem } from './pem.js';

const MAX_OUTPUT_BYTES = 2 ** 20;
/** How much of the end of its standard error goes into a message. */
const MAX_COMPLAINT = 1000;
/** A child of the plugin, such as a browser, may keep its standard error open for good. */
const COMPLAINT_WAIT_MS = 200;

const execCredentialSchema = z.object({
  apiVersion: z.string().optional(),
  status: z
    .object({
      token: z.string().nullish(),
      clientCertificateData: z.string().nullish(),
      clientKeyData: z.string().nullish(),
      expirationTimestamp: z.iso.datetime({ offset: true }).nullish(),
    })
    .refine(
      (status) => !status.clientCertificateData === !status.clientKeyData,
      'a certificate and its key go together',
    )
    .refine(
      (status) => [status.token, status.clientKeyData].some(Boolean),
      'expected a token or a certificate',
    ),
});

/** Runs a kubeconfig's `exec` program as kubectl does, but with a deadline unless a person is answering it. */
export async function runCredentialPlugin(
  exec: ExecConfig,
  access: Access,
  limits: IssueLimits,
): Promise<IssuedCredential> {
  const apiVersion = exec.apiVersion ?? EXEC_VERSIONS[0];
  const interactive = exec.interactiveMode !== 'Never' && isatty(0);
  try {
    if (exec.interactiveMode === 'Always' && !interactive)
      throw new Error('has the interactiveMode Always, and standard input is not a terminal');
    const spec = { cluster: exec.provideClusterInfo ? describeCluster(access) : undefined, interactive };
    const env = {
      ...process.env,
      ...Object.fromEntries((exec.env ?? []).map(({ name, value = '' }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify({ kind: 'ExecCredential', apiVersion, spec }),
    };
    return credentialIn(await outputOf(exec, env, interactive, limits), apiVersion);
  } catch (cause) {
    const why = codeOf(cause) === 'ENOENT' ? `is not installed. ${exec.installHint ?? ''}` : messageOf(cause);
    const line = stripVTControlCharacters(why)
      .replace(/[\s\p{Cc}]+/gu, ' ')
      .trim();
    throw new Error(`credential plugin ${exec.command} ${line}`, { cause });
  }
}

function describeCluster({ cluster, clusterInfo }: Access): object {
  return {
    server: cluster.server,
    'tls-server-name': cluster.tlsServerName,
    'insecure-skip-tls-verify': cluster.skipTLSVerify || undefined,
    'certificate-authority-data': readPem(cluster.caFile, cluster.caData)?.toString('base64'),
    'proxy-url': cluster.proxyUrl,
    'disable-compression': clusterInfo?.['disable-compression'],
    config: clusterInfo?.config ?? null,
  };
}

async function outputOf(
  { command, args }: ExecConfig,
  env: NodeJS.ProcessEnv,
  interactive: boolean,
  { timeoutMs, signal }: IssueLimits,
): Promise<string> {
  const child = spawn(onOwnPath(command), args ?? [], {
    env,
    stdio: [interactive ? 'inherit' : 'ignore', 'pipe', 'pipe'],
  });
  const { stdout, stderr } = child;
  let complaint = '';
  stderr.setEncoding('utf8').on('data', (chunk: string) => {
    complaint = (complaint + chunk).slice(-MAX_COMPLAINT);
    // It may be asking for a password, or giving the address at which to log in.
    if (interactive || isatty(2)) process.stderr.write(chunk);
  });
  const complained = new Promise((resolve) => stderr.on('close', resolve));
  const deadline = new AbortController();
  const timer = interactive ? undefined : setTimeout(() => deadline.abort(), timeoutMs);
  try {
    const ending = Promise.all([textBounded(stdout, 'its output', MAX_OUTPUT_BYTES), once(child, 'exit')]);
    const [output] = (await unlessAborted(ending, AbortSignal.any([signal, deadline.signal]))) ?? [];
    if (output === undefined)
      throw new Error(`gave no answer within ${timeoutMs} ms${complaint && `: ${complaint}`}`);
    if (child.exitCode === 0) return output;
    await unlessAborted(complained, AbortSignal.timeout(COMPLAINT_WAIT_MS));
    throw new Error(
      `failed: ${complaint.trim() || `ended with ${child.exitCode ?? child.signalCode ?? ''}`}`,
    );
  } finally {
    clearTimeout(timer);
    if (child.pid !== undefined) child.kill('SIGKILL');
    stdout.destroy();
    stderr.destroy();
  }
}

/** kubectl searches its own PATH for a command, and Node would search the one in the plugin's `env`. */
function onOwnPath(command: string): string {
  const folders = command.includes('/') ? [] : (process.env.PATH?.split(delimiter).filter(Boolean) ?? []);
  return folders.map((folder) => join(folder, command)).find(isProgram) ?? command;
}

function isProgram(path: string): boolean {
  try {
    const stats = statSync(path);
    return stats.isFile() && (stats.mode & 0o111) !== 0;
  } catch {
    return false;
  }
}

function credentialIn(output: string, apiVersion: string): IssuedCredential {
  const parsed = execCredentialSchema.safeParse(documentIn(output));
  if (!parsed.success) throw new Error(`printed a wrong ExecCredential: ${flawsIn(parsed.error)}`);
  const { apiVersion: printed = apiVersion, status } = parsed.data;
  if (printed !== apiVersion)
    throw new Error(`printed the apiVersion ${printed}, and the kubeconfig asks for ${apiVersion}`);
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = status;
  return {
    ...(token && { token }),
    ...(cert && key && { cert: Buffer.from(cert), key: Buffer.from(key) }),
    expiresAt: expirationTimestamp ? Date.parse(expirationTimestamp) : Infinity,
  };
}

function documentIn(output: string): object {
  try {
    return z.looseObject({}).parse(parseYaml(output));
  } catch {
    // A parser's error quotes its input, which may be a token.
    throw new Error('printed no ExecCredential');
  }
}

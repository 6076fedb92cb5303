import { existsSync } from 'node:fs';
import { mkdir, readdir, rm } from 'node:fs/promises';
import { get, type IncomingMessage } from 'node:http';
import { join } from 'node:path';
import * as z from 'zod';
import { textBounded } from './bounded-read.js';
import { HttpEndpoint, type Route } from './http-endpoint.js';
import { codeOf, ignoring, messageOf, RationError } from './ration-error.js';

const SUFFIX = '.status.sock';
// Node silently truncates a longer path. Linux allows 107 bytes, macOS 103.
export const MAX_SOCKET_PATH = process.platform === 'linux' ? 107 : 103;

/** A full node's report has some 100 KiB. */
const MAX_REPORT_BYTES = 64 * 2 ** 20;

const agentReportSchema = z.object({
  /** `gpu` or `blkio`. */
  agent: z.string(),
  /** Tells two agents of one kind apart. */
  instance: z.string(),
  ready: z.boolean(),
  problems: z.array(z.string()),
  /** Its shape belongs to the agent. */
  status: z.unknown(),
});
export type AgentReport = z.infer<typeof agentReportSchema>;

export interface AgentReports {
  agents: AgentReport[];
  /** Sockets that exist but gave no report. */
  unreachable: { instance: string; problem: string }[];
}

export interface StatusSocket {
  /** Listens again if the socket has been deleted. */
  repair(): Promise<void>;
  close(): Promise<void>;
}

export async function serveStatusSocket(
  stateDir: string,
  instance: string,
  report: () => Promise<AgentReport>,
): Promise<StatusSocket> {
  const path = join(stateDir, instance + SUFFIX);
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH) {
    throw new RationError('invalid', `${path} is too long for a unix socket: use a shorter --state-dir`);
  }
  const route: Route = async () => ({
    contentType: 'application/json',
    body: JSON.stringify(await report()),
  });
  let endpoint: HttpEndpoint | undefined;
  const listen = async (): Promise<void> => {
    // Closing deletes whatever is at the path, so it comes first.
    await endpoint?.close();
    endpoint = undefined;
    await mkdir(stateDir, { recursive: true });
    await rm(path, { force: true });
    endpoint = await HttpEndpoint.listen({ path }, new Map([['/status', route]]));
  };
  await listen();

  let repairing: Promise<void> | undefined;
  return {
    async repair() {
      if (!existsSync(path)) await (repairing ??= listen().finally(() => (repairing = undefined)));
    },
    async close() {
      await repairing?.catch(() => undefined);
      await endpoint?.close();
    },
  };
}

/** Asks every agent that has a socket in `stateDir`. */
export async function askAgents(stateDir: string, timeoutMs = 10_000): Promise<AgentReports> {
  const names = (await readdir(stateDir).catch(ignoring('ENOENT'))) ?? [];
  const reports: AgentReports = { agents: [], unreachable: [] };
  for (const name of names.filter((file) => file.endsWith(SUFFIX)).sort()) {
    try {
      reports.agents.push(await ask(join(stateDir, name), timeoutMs));
    } catch (error) {
      reports.unreachable.push({ instance: name.slice(0, -SUFFIX.length), problem: explain(error) });
    }
  }
  return reports;
}

async function ask(socketPath: string, timeoutMs: number): Promise<AgentReport> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const signal = AbortSignal.timeout(timeoutMs);
    get({ socketPath, path: '/status', agent: false, signal }, resolve).on('error', reject);
  });
  const body = await textBounded(response, 'its report', MAX_REPORT_BYTES);
  if (response.statusCode !== 200) throw new Error(body.trim());
  return agentReportSchema.parse(JSON.parse(body));
}

function explain(error: unknown): string {
  switch (codeOf(error)) {
    case 'ECONNREFUSED':
      return 'it is not running, and left its socket behind';
    case 'EACCES':
      return 'permission denied: run as the same user as the agent';
    case 'ABORT_ERR':
      return 'it did not answer in time';
    default:
      return messageOf(error);
  }
}

// An OCI createRuntime hook: `hook.js [--once] SOCKET TOKEN [TIMEOUT-MS]`, with the container's state as input. It holds
// the container back until the agent has set the driver's limit on its cgroup, or has found that it cannot and said why.
// It never fails: that would count as a crash of the container. The agent sets a limit late where it has missed the start.
// It runs on the node from a copy, so it may import nothing but Node itself.
import { existsSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/** Enough for one agent to take over from another, and well inside kubelet's two minutes for a start. */
const TIMEOUT_MS = 30_000;
const RETRY_MS = 250;
/** For a container that gets no limit. It does not wait for an agent that is down, and only this long for a frozen one. */
const ONCE_TIMEOUT_MS = 2000;

/** Whether the agent lets the container start. */
async function ask(socketPath: string, allocationId: string, state: string, signal: AbortSignal): Promise<boolean> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request({ socketPath, method: 'POST', path: `/${allocationId}`, agent: false, signal }, resolve)
      .on('error', reject)
      .end(state);
  });
  await text(response);
  return response.statusCode === 200;
}

const args = process.argv.slice(2);
const isOnce = args[0] === '--once';
const [socket = '', allocationId = '', timeoutMs = isOnce ? ONCE_TIMEOUT_MS : TIMEOUT_MS] = args.slice(Number(isOnce));
const state = await text(process.stdin);
const deadline = AbortSignal.timeout(Number(timeoutMs));
// Specs outlive the flag. An agent that runs without it removes the folder.
while (!deadline.aborted && existsSync(dirname(socket))) {
  const mayStart = await ask(socket, allocationId, state, deadline).catch(() => false);
  if (mayStart || isOnce) break;
  await sleep(RETRY_MS);
}

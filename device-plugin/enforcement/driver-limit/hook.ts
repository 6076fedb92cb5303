// An OCI createRuntime hook: `hook.js SOCKET TOKEN [TIMEOUT-MS]`, with the container's state as input. It holds the
// container back until the agent has set the driver's limit on its cgroup, or has found that it cannot and said why.
// It runs on the node from a copy, so it may import nothing but Node itself.
import { existsSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/** Enough for one agent to take over from another, and well inside kubelet's two minutes for a start. */
const TIMEOUT_MS = 30_000;
const RETRY_MS = 250;

async function ask(
  socketPath: string,
  allocationId: string,
  state: string,
  signal: AbortSignal,
): Promise<void> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request({ socketPath, method: 'POST', path: `/${allocationId}`, agent: false, signal }, resolve)
      .on('error', reject)
      .end(state);
  });
  const reason = await text(response);
  if (response.statusCode !== 200) throw new Error(reason);
}

async function awaitLimit(socket: string, allocationId: string, timeoutMs: number): Promise<void> {
  const state = await text(process.stdin);
  const deadline = AbortSignal.timeout(timeoutMs);
  let reason = 'the agent does not answer';
  // Specs outlive the flag. An agent that runs without it removes the folder.
  while (existsSync(dirname(socket))) {
    try {
      await ask(socket, allocationId, state, deadline);
      return;
    } catch (error) {
      if (deadline.aborted) break;
      if (error instanceof Error)
        reason = 'code' in error ? `the agent is down: ${error.message}` : error.message;
    }
    await sleep(RETRY_MS);
  }
  if (!deadline.aborted) return;
  console.error(`kube-ration cannot set the driver's GPU memory limit yet: ${reason}`);
  process.exitCode = 1;
}

const [socket = '', allocationId = '', timeoutMs = TIMEOUT_MS] = process.argv.slice(2);
await awaitLimit(socket, allocationId, Number(timeoutMs));

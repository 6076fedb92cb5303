import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { ServiceDefinition } from '@grpc/proto-loader';
import * as z from 'zod';
import { UnixClient } from '../../shared/grpc/unix-client.js';
import { UnixServer } from '../../shared/grpc/unix-server.js';
import { listenerAt } from '../../shared/node/socket-listener.js';
import { messageOf, pause, type Service } from '../../shared/service/index.js';
import { ANSWER_MS, claimCalls, type ClaimHandler } from './claim-calls.js';

const RETRY_MS = 100;
const reply = z.looseObject({});

/**
 * Lets no call of kubelet's fail during a rolling update, since kubelet would wait over a minute to make it again. An
 * agent registers before it has the state. Until it does, it passes calls to the one that has, or holds them.
 */
export class Handover {
  readonly #service: Service;
  readonly #definition: ServiceDefinition;
  /** The agent that has the state answers here too. */
  readonly #path: string;
  #own: ClaimHandler | undefined;

  readonly handle: ClaimHandler = async (method, request) => {
    const { signal } = this.#service;
    const until = performance.now() + ANSWER_MS;
    while (!this.#own) {
      const leftMs = until - performance.now();
      if (leftMs <= 0) throw new Error('the GPU agent has not taken over its node yet; see its /readyz');
      const other = new UnixClient(this.#path, this.#definition);
      const answer = await other.call(method, reply.parse(request), leftMs).catch(() => undefined);
      other.close();
      if (answer) return reply.parse(answer);
      await pause(RETRY_MS, signal);
      signal.throwIfAborted();
    }
    return this.#own(method, request);
  };

  constructor(service: Service, definition: ServiceDefinition) {
    this.#service = service;
    this.#definition = definition;
    this.#path = join(service.stateDir, 'gpu/dra.sock');
  }

  /** Whether an agent with the same state answers kubelet's calls now. */
  async hasPredecessor(): Promise<boolean> {
    return (await listenerAt(this.#path)) !== undefined;
  }

  /** Call it only while holding the agent's state. */
  async takeOver(handler: ClaimHandler): Promise<void> {
    this.#own = handler;
    const server = new UnixServer([[this.#definition, claimCalls(handler)]]);
    this.#service.onStop(() => server.close());
    try {
      await rm(this.#path, { force: true });
      await server.listen(this.#path);
    } catch (error) {
      this.#service.log.warn(
        { reason: messageOf(error) },
        "a successor will hold kubelet's calls until this agent stops",
      );
    }
  }
}

import { BlockList, isIPv6 } from 'node:net';

/** Who sent a request. */
export interface Caller {
  /** Whether it is in the agent's own network namespace: its pod, or the node for an agent on the host's network. */
  readonly isLocal: boolean;
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

/** Linux gives a connection to one of its own addresses that same address as its source. */
export function callerOf(socket: { remoteAddress?: string; localAddress?: string }): Caller {
  const { remoteAddress: from, localAddress: to } = socket;
  if (from === undefined) return { isLocal: false };
  return { isLocal: from === to || LOOPBACK.check(from, isIPv6(from) ? 'ipv6' : 'ipv4') };
}

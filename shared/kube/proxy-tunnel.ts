import { once } from 'node:events';
import { request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { connect as connectTls, type ConnectionOptions } from 'node:tls';
import { SocksClient } from 'socks';
import { messageOf } from '../service/ration-error.js';
import { hostOf } from './url-host.js';

interface TunnelOptions {
  /** The server's port, if its URL has none. */
  defaultPort: number;
  /** For an https proxy. */
  tls: ConnectionOptions;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

const PROXY_PORTS: Record<string, number> = { 'http:': 80, 'https:': 443, 'socks5:': 1080 };

/** A connection to `server` through an http, https or socks5 proxy, which resolves the server's name. */
export async function openTunnel(proxy: URL, server: URL, options: TunnelOptions): Promise<Socket> {
  const { defaultPort, tls, timeoutMs, signal } = options;
  signal?.throwIfAborted();
  const address = { host: hostOf(proxy), port: Number(proxy.port || PROXY_PORTS[proxy.protocol]) };
  const socket = proxy.protocol === 'https:' ? connectTls({ ...tls, ...address }) : connect(address);
  const failed = new Promise<never>((_, reject) => socket.on('error', reject));
  const abort = (): void => void socket.destroy(new Error('aborted'));
  const timer = setTimeout(() => socket.destroy(new Error(`silent for ${timeoutMs} ms`)), timeoutMs);
  signal?.addEventListener('abort', abort);
  try {
    const ask = proxy.protocol === 'socks5:' ? askSocks : askHttp;
    await Promise.race([failed, ask(socket, proxy, server, Number(server.port || defaultPort))]);
    return socket;
  } catch (cause) {
    socket.destroy();
    throw new Error(`proxy ${proxy.host}: ${messageOf(cause)}`, { cause });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', abort);
  }
}

function askHttp(socket: Socket, { username, password }: URL, server: URL, port: number): Promise<void> {
  const path = `${server.hostname}:${port}`;
  const login = Buffer.from(decodeURIComponent(`${username}:${password}`)).toString('base64');
  const headers = { host: path, ...(username && { 'proxy-authorization': `Basic ${login}` }) };
  return new Promise((resolve, reject) => {
    request({ method: 'CONNECT', path, headers, createConnection: () => socket })
      .on('connect', ({ statusCode }) =>
        statusCode === 200 ? resolve() : reject(new Error(`refused ${path} with HTTP ${statusCode ?? 0}`)),
      )
      .on('error', reject)
      .end();
  });
}

async function askSocks(socket: Socket, proxy: URL, server: URL, port: number): Promise<void> {
  await once(socket, 'connect');
  const login = { userId: decodeURIComponent(proxy.username), password: decodeURIComponent(proxy.password) };
  await SocksClient.createConnection({
    command: 'connect',
    proxy: { type: 5, host: hostOf(proxy), port: socket.remotePort ?? 0, ...login },
    destination: { host: hostOf(server), port },
    existing_socket: socket,
  });
}

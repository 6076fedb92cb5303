import type { Server, Socket } from 'node:net';

/**
 * Keeps a server to `max` connections. Past that it closes the oldest one of the address that has the most, so that
 * a caller that floods it cannot keep kubelet's probes out.
 */
export function limitConnections(server: Server, max: number): void {
  /** With their addresses, oldest first. */
  const open = new Map<Socket, string | undefined>();
  server.on('connection', (socket) => {
    open.set(socket, socket.remoteAddress);
    socket.on('close', () => open.delete(socket));
    if (open.size <= max) return;
    const counts = new Map<string | undefined, number>();
    for (const address of open.values()) counts.set(address, (counts.get(address) ?? 0) + 1);
    const most = Math.max(...counts.values());
    const [oldest = socket] = [...open].find(([, address]) => counts.get(address) === most) ?? [];
    open.delete(oldest);
    oldest.destroy();
  });
}

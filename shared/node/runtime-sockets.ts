import { join } from 'node:path';
import { BUNDLED_CRI_ENDPOINTS, criSocketPath, DEFAULT_CRI_ENDPOINTS } from '../cri/endpoint.js';
import { resolveUnder } from './host-path.js';
import { identityOf, type NodeView, waysTo } from './node-view.js';

/** Each runtime's socket once, by the best way to it, and which of them kubelet's settings name. */
export async function findRuntimeSockets(
  view: NodeView,
): Promise<{ candidates: string[]; kubeletSocket: string | undefined }> {
  const named = await namedSocket(view).catch(() => undefined);
  const paths = new Set([BUNDLED_CRI_ENDPOINTS, DEFAULT_CRI_ENDPOINTS, named?.path ?? []].flat());
  const ways = await Promise.all([...paths].map((path) => waysTo(path, view)));
  const byIdentity = new Map<string, string>();
  // Our own paths come first, since those through /proc last only as long as their process.
  for (const path of [...ways.flatMap(([own = '']) => own), ...ways.flat()]) {
    const identity = identityOf(path);
    if (identity !== undefined && !byIdentity.has(identity)) byIdentity.set(identity, path);
  }
  const kubeletSocket = named && (byIdentity.get(identityOf(named.way) ?? '') ?? named.way);
  const found = [...byIdentity.values()];
  // Where there is none, the error names those that were looked for.
  const candidates =
    found.length > 0 ? found : DEFAULT_CRI_ENDPOINTS.map((path) => join(view.hostRoot, path));
  return { candidates, kubeletSocket };
}

/** The path is kubelet's, and need not lead to the same socket for us. */
async function namedSocket({ kubelet }: NodeView): Promise<{ path: string; way: string } | undefined> {
  if (kubelet?.containerRuntimeEndpoint === undefined || !identityOf(kubelet.root)) return undefined;
  const path = criSocketPath(kubelet.containerRuntimeEndpoint);
  return { path, way: join(kubelet.root, await resolveUnder(kubelet.root, path)) };
}

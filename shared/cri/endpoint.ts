import { RationError } from '../service/ration-error.js';

/** k3s's and RKE2's, k0s's and MicroK8s's. Such a runtime is there for kubelet alone. */
export const BUNDLED_CRI_ENDPOINTS: readonly string[] = [
  '/run/k3s/containerd/containerd.sock',
  '/run/k0s/containerd.sock',
  '/var/snap/microk8s/common/run/containerd.sock',
];

/** In the order of preference, where nothing shows which is kubelet's. */
export const DEFAULT_CRI_ENDPOINTS: readonly string[] = [
  '/run/containerd/containerd.sock',
  '/run/crio/crio.sock',
  ...BUNDLED_CRI_ENDPOINTS,
  '/run/cri-dockerd.sock',
];

/** The socket's path, from `unix:///path` or a plain path. */
export function criSocketPath(endpoint: string): string {
  const path = endpoint.trim().replace(/^unix:(\/\/)?/, '');
  if (path === '' || /^[a-z][a-z\d+.-]*:\/\//i.test(path)) {
    throw new RationError('invalid', `"${endpoint}" is not a unix socket: write unix:///path or /path`);
  }
  return path;
}

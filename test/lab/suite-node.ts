import { startNode as startLocalNode } from './local-node.ts';

export const SUITE_SETTINGS = {
  // Tests wait for the Node to show a plugin's resources, which by default takes up to 10 s.
  kubelet: { nodeStatusUpdateFrequency: '1s', nodeStatusReportFrequency: '5m' },
  // By default containerd drops a plugin that takes 2 s, as one may while other labs have the CPUs.
  nriTimeout: '20s',
  // In memory. On a disk, each unmount of a container's root syncs the whole filesystem.
  containerdRoot: '/var/lib/containerd',
};

/** The node of `npm run test:node`. Benchmarks and the long soak keep the defaults. */
export const startNode = (paths, apiServerReady) => startLocalNode(paths, apiServerReady, SUITE_SETTINGS);

import { isCgroupV2 } from '../lab/cgroups.ts';
import { DEFAULT_KUBELET_ROOT } from '../lab/layout.ts';

/** The lab's usual node. */
const USUAL = {
  kubernetes: '1.34',
  runtime: 'containerd 1.7',
  ociRuntime: 'runc 1.1',
  cgroups: `v${isCgroupV2() ? 2 : 1}, cgroupfs`,
  /** The folders from which the node may not execute. */
  noexec: [],
  kubeletRoot: DEFAULT_KUBELET_ROOT,
  /** Those that docs/install.md names for such a node. */
  components: [],
};

const LATEST_RUNTIMES = { runtime: 'containerd 2', ociRuntime: 'runc 1.4' };

/** The kinds of node, by name. A version stands for all that begin with it. */
export const ROWS = {
  // From 1.2 on, runc hides a folder's noexec from the pod that mounts it.
  newest: { ...USUAL, ...LATEST_RUNTIMES, noexec: ['/run', '/var/lib/kube-ration'] },
  // The oldest release that takes the manifests.
  oldest: { ...USUAL, kubernetes: '1.30' },
  crun: { ...USUAL, ociRuntime: 'crun 1.27' },
  'kubelet-root': {
    ...USUAL,
    ...LATEST_RUNTIMES,
    kubeletRoot: '/var/lib/data/kubelet',
    components: ['host-root'],
  },
  systemd: { ...USUAL, vm: true, cgroups: 'v2, systemd' },
};

import { pod } from '../lab/pod.ts';

const NAMES = {
  topolvm: { namespace: 'topolvm-system', name: 'topolvm-node', account: 'topolvm-node' },
  carina: {
    namespace: 'kube-system',
    name: 'csi-carina-node',
    account: 'carina-csi-node',
    hostNetwork: true,
  },
};

/** A node DaemonSet and its account under the names that a driver's own install gives them. Its pod only idles. */
export function csiWorkload(driver) {
  const { namespace, name, account, hostNetwork } = NAMES[driver];
  const labels = { app: name };
  const { containers, terminationGracePeriodSeconds } = pod().spec;
  const spec = { serviceAccountName: account, hostNetwork, containers, terminationGracePeriodSeconds };
  return [
    ...(namespace === 'kube-system'
      ? []
      : [{ apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } }]),
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { namespace, name: account } },
    {
      apiVersion: 'apps/v1',
      kind: 'DaemonSet',
      metadata: { namespace, name },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    },
  ];
}

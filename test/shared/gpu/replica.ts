/** The metadata that a Deployment gives a pod of one revision. */
export const replicaOf = (deployment, revision = 'v1') => ({
  labels: { app: deployment, 'pod-template-hash': revision },
  ownerReferences: [
    {
      kind: 'ReplicaSet',
      name: `${deployment}-${revision}`,
      uid: `uid-${deployment}-${revision}`,
      controller: true,
    },
  ],
});

export const SPREAD = { 'kube-ration.io/gpu-placement': 'spread' };
export const TOGETHER = { 'kube-ration.io/gpu-together': 'true' };
export const avoiding = (selector) => ({ 'kube-ration.io/gpu-anti-affinity': selector });
export const TERMINATING = { deletionTimestamp: '2026-01-01T00:00:30Z' };

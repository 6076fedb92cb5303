/** Puts a bound claim and its CSI PV into `api`, and gives `{ claim, pv }`. `pvSpec` overrides the PV's spec. */
export function putClaim(
  api,
  name,
  { namespace = 'shop', annotations, className, size = '10Gi', ...rest } = {},
) {
  const { driver = 'disk.example.com', attributes, ownerReferences, pvSpec } = rest;
  const pv = api.put({
    kind: 'PersistentVolume',
    metadata: { name: `pv-${name}` },
    spec: {
      capacity: { storage: size },
      storageClassName: className,
      csi: { driver, volumeAttributes: attributes },
      ...pvSpec,
    },
  });
  const claim = api.put({
    kind: 'PersistentVolumeClaim',
    metadata: { name, namespace, annotations, ownerReferences },
    spec: { volumeName: pv.metadata.name, storageClassName: className },
    status: { capacity: { storage: size } },
  });
  return { claim, pv };
}

export const claimSource = (claimName) => ({ persistentVolumeClaim: { claimName } });

/** A running pod whose one container mounts all of `volumes`, which is `{ name: source }`. */
export function podWithVolumes({
  name = 'db-0',
  namespace = 'shop',
  nodeName = 'here',
  uid,
  annotations,
  volumes,
}) {
  return {
    kind: 'Pod',
    metadata: { name, namespace, uid, annotations },
    spec: {
      nodeName,
      containers: [
        {
          name: 'main',
          volumeMounts: Object.keys(volumes).map((each, n) => ({ name: each, mountPath: `/${n}` })),
        },
      ],
      volumes: Object.entries(volumes).map(([each, source]) => ({ name: each, ...source })),
    },
    status: { phase: 'Running' },
  };
}

/** An allocation that the container `container` of the pod `podUid` owns. */
export function allocation(podUid, grants, { container = 'main', role = 'app', ...rest } = {}) {
  return {
    id: `${podUid}-${container}`,
    source: 'device-plugin',
    consumers: [{ podUid, namespace: 'shop', pod: podUid, container, role }],
    grants,
    ...rest,
  };
}

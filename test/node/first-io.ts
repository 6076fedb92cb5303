import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';

const MI = 2 ** 20;
const WRITE_BPS = 'kube-ration.io/write-bps';
// On v2 the limit is on the pod's cgroup, which a container sees only through the node's tree.
const READ_LIMIT =
  'cat /sys/fs/cgroup/blkio/blkio.throttle.write_bps_device 2>/dev/null || ' +
  'cat /mnt/cgroups/kubepods*/*besteffort*/*pod${POD_UID%%-*}*/io.max; echo read';
/** One write, which is past the throttle before any watcher could act, unless the limit is there already. */
const WRITE =
  'read start _ </proc/uptime; dd if=/dev/zero of=/mnt/data/$POD_UID bs=1M count=1 oflag=direct status=none; ' +
  'read end _ </proc/uptime; echo $start $end';
const IDLE = 'trap "exit 0" TERM; sleep inf & wait';
const env = [{ name: 'POD_UID', valueFrom: { fieldRef: { fieldPath: 'metadata.uid' } } }];

/**
 * Runs `podCount` pods, whose containers first of all write or read their limit, and fails unless each found it
 * in place. Every other pod has it from its StorageClass alone. Each pod runs five containers: two init
 * containers, two more, and one of those again after an edit. Gives how many were checked.
 */
export async function checkFirstIo(lab, namespace, podCount, atOnce = podCount) {
  const storageClass = await lab.storageClass({ annotations: { [WRITE_BPS]: '1Mi' } });
  const classed = await lab.csiVolume({ namespace, size: '64Mi', storageClass: storageClass.metadata.name });
  const plain = await lab.csiVolume({ namespace, size: '64Mi' });
  let checked = 0;

  async function expectLimit(pod, name, { device }, bytes, { mayBeShare } = {}) {
    const output = await eventually(async () => {
      const text = await lab.logs(pod, name);
      assert.match(text, /^read$/m);
      return text;
    }, lab.patience);
    const [, found, value] = /^(\S+) (?:.*wbps=)?(\d+)/.exec(output) ?? [];
    // On v1 the pod's other container keeps a part. More than the floor shows that the edit is in force.
    const isShare = mayBeShare && !output.includes('wbps=');
    const holds = isShare ? value > MI && value < bytes : Number(value) === bytes;
    assert.ok(found === device && holds, `${pod.metadata.name} ${name} found ${output}`);
    checked++;
  }

  async function onePod(data) {
    const [reads, stays] = [READ_LIMIT, `${READ_LIMIT}; ${IDLE}`].map((script) => ({ script, env }));
    let pod = await lab.startPod({
      namespace,
      annotations: data === plain ? { [WRITE_BPS]: '1Mi' } : {},
      volumes: { data, cgroups: { hostPath: { path: '/sys/fs/cgroup' } } },
      initContainers: [{ script: WRITE, env }, reads],
      containers: [stays, stays],
    });
    const [start, end] = (await lab.logs(pod, 'init-0')).split(' ').map(Number);
    assert.ok(end - start >= 0.7, `${pod.metadata.name} wrote 1 MiB in ${end - start} s`);
    checked++;
    for (const name of ['init-1', 'main', 'main-1']) await expectLimit(pod, name, data, MI);

    await lab.annotate(pod, { [WRITE_BPS]: '3Mi' });
    await lab.exec(pod, 'main', ['kill', '1']).catch(() => undefined);
    await eventually(async () => {
      pod = await lab.get(pod);
      const [{ restartCount, state }] = pod.status.containerStatuses;
      assert.ok(restartCount === 1 && state.running);
    }, lab.patience);
    await expectLimit(pod, 'main', data, 3 * MI, { mayBeShare: true });
  }

  try {
    const volumes = Array.from({ length: podCount }, (_, index) => (index % 2 ? plain : classed));
    while (volumes.length > 0) await Promise.all(volumes.splice(0, atOnce).map(onePod));
    return checked;
  } finally {
    await namespace.delete();
    await Promise.all([classed.release(), plain.release(), lab.delete(storageClass)]);
  }
}

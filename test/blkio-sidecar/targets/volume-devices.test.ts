import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { NodeFolders } from '../../../blkio-sidecar/targets/node-folders.ts';
import { storagePodSchema } from '../../../blkio-sidecar/targets/storage-pod.ts';
import { eventually } from '../../eventually.ts';
import { NriRuntime } from '../../fakes/nri-runtime.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { MI, storageNode, WRITE_BPS } from '../storage-node.ts';

const SCRATCH = 'kube-ration.io/scratch-write-bps';
const SNAPSHOTS = '/images/containerd/io.containerd.snapshotter.v1.overlayfs';
const wbps = (mebibytes, device) => `${device} wbps=${mebibytes * MI}`;
const emptyDir = (fields = {}) => ({ source: { emptyDir: fields } });

describe("the devices behind a pod's IO", () => {
  const scratch = useScratch();
  let node;

  // Root filesystems lie on 7:2, and emptyDirs on 7:3.
  beforeEach(async () => {
    node = await storageNode(scratch);
    node.runtime.rootFsFolder = SNAPSHOTS;
    node.tree.mount('/images', { device: '7:2' });
    const { addPod } = node;
    node.addPod = (options) => {
      const pod = addPod(options);
      const path = join(node.tree.kubeletRoot, 'pods', pod.metadata.uid, 'volumes/kubernetes.io~empty-dir');
      node.tree.mount(path, { device: '7:3' });
      return pod;
    };
  });

  async function startWithNri(options) {
    const nri = await NriRuntime.listen(join(node.tree.root, 'nri.sock'), node.runtime);
    scratch.defer(() => nri.stop());
    const sidecar = await node.start({ nriSocket: nri.socketPath, ...options });
    await eventually(() => assert.ok(nri.plugin));
    return { nri, sidecar };
  }
  function entryOf(pod) {
    const path = node.tree.volumePath(pod, 'pv-db-0-data');
    mkdirSync(dirname(path), { recursive: true });
    return path;
  }

  describe('a volume that is no mount', () => {
    const annotations = { [WRITE_BPS]: '5Mi' };

    it('gets no limit as a plain folder, and its pod starts with an Event', async () => {
      const pod = node.addPod({ annotations, volumes: { data: {}, logs: { device: '7:1' } } });
      mkdirSync(entryOf(pod));
      const { nri } = await startWithNri();
      const [warning] = await node.said(pod, 'IoLimitUnsupported', 'IoLimitApplied');
      assert.match(warning, /volume "data": its driver has published a plain folder/);
      await nri.event('CreateContainer', pod.container);
      assert.deepEqual(node.rules(pod), [wbps(5, '7:1')]);
    });

    it('is not taken for a plain folder where the node has the mount, under another root', async () => {
      const pod = node.addPod({ annotations, volumes: { data: {} } });
      mkdirSync(entryOf(pod));
      node.tree.mount(entryOf(pod).replace(node.tree.kubeletRoot, '/elsewhere'), { device: '7:1' });
      await (await node.start()).volume({ state: 'pending', reason: 'MountInvisible' });
    });

    it('is limited as a link, where the runtime says that it leads, before the container starts', async () => {
      node.tree.mount('/disks/one', { device: '7:1' });
      const pod = node.addPod({ annotations, volumes: { data: {} } });
      symlinkSync('/images/another-link', entryOf(pod));
      node.runtime.containers.delete(pod.container.id);
      const { nri, sidecar } = await startWithNri();
      await sidecar.volume({ state: 'pending', reason: 'NoContainer' });
      await nri.event('CreateContainer', pod.container);

      pod.container.mounts = [
        { hostPath: node.tree.volumePath(pod, 'pv-db-0-data'), source: '/disks/one/a' },
      ];
      node.runtime.containers.set(pod.container.id, pod.container);
      await nri.event('StartContainer', pod.container);
      assert.deepEqual(node.rules(pod), [wbps(5, '7:1')]);
      await node.said(pod, 'IoLimitApplied');
    });

    it('gets no limit as a link to a network filesystem', async () => {
      node.tree.mount('/remote', { device: '0:52', fsType: 'nfs4' });
      const pod = node.addPod({ annotations, volumes: { data: {} } });
      symlinkSync('/remote/a', entryOf(pod));
      await node.start();
      assert.match((await node.said(pod, 'IoLimitUnsupported'))[0], /"data": nfs4 has no block device/);
    });

    it('is limited as a hostPath PV, with a note where the runtime does not resolve its path', async () => {
      const pvSpec = { csi: undefined, hostPath: { path: '/images/../images/pv' } };
      const pod = node.addPod({ annotations, volumes: { data: { pvSpec } } });
      await node.start();
      await node.holds(pod, wbps(5, '7:2'));
      assert.match((await node.said(pod, 'IoLimitApplied'))[0], /taken to have no link/);
    });
  });

  for (const factor of [1, 10]) {
    it(`keeps a bounded part of a pod with ${128 * factor} hostPaths of ${1024 * factor} characters`, () => {
      const path = `/${'a'.repeat(1024 * factor - 1)}`;
      const names = Array.from({ length: 128 * factor }, (_, n) => `v${n}`);
      const spec = {
        containers: [{ name: 'main', volumeMounts: names.map((name) => ({ name, mountPath: path })) }],
        volumes: names.map((name) => ({ name, hostPath: { path } })),
      };
      const { volumes } = storagePodSchema.parse({ metadata: { uid: 'u', name: 'a' }, spec, status: {} });
      assert.equal(volumes[0].user?.path, factor === 1 ? path : undefined);
      assert.ok(JSON.stringify(volumes).length < 300_000);
    });
  }

  it('limits an iSCSI volume that is written into the pod', async () => {
    const pod = node.addPod({
      annotations: { [WRITE_BPS]: '5Mi' },
      volumes: { data: { source: { iscsi: {} } } },
    });
    const path = join(node.tree.kubeletRoot, 'pods', pod.metadata.uid, 'volumes/kubernetes.io~iscsi/data');
    node.tree.mount(path, { device: '7:1' });
    await node.start();
    await node.holds(pod, wbps(5, '7:1'));
  });

  it('names an NFS share and a cloud disk that are written into the pod, beside a limited volume', async () => {
    const volumes = {
      data: { device: '7:1' },
      share: { source: { nfs: {} } },
      cloud: { source: { azureDisk: {} } },
    };
    const pod = node.addPod({ annotations: { [WRITE_BPS]: '5Mi' }, volumes });
    const path = join(node.tree.kubeletRoot, 'pods', pod.metadata.uid, 'volumes/kubernetes.io~nfs/share');
    node.tree.mount(path, { device: '0:52', fsType: 'nfs4' });
    await node.start();
    const [, share, cloud] = await node.said(
      pod,
      'IoLimitApplied',
      'IoLimitUnsupported',
      'IoLimitUnsupported',
    );
    assert.match(share, /"share": nfs4 has no block device/);
    assert.match(cloud, /"cloud": .*use a PVC/);
  });

  describe('scratch space', () => {
    it("follows the pod's key and the Namespace's default and ceiling, and no plain key", async () => {
      const annotations = { [WRITE_BPS]: '2Mi' };
      const shop = node.api.put({ kind: 'Namespace', metadata: { name: 'shop', annotations } });
      const pod = node.addPod({
        volumes: { data: { device: '7:1' }, cache: emptyDir({ medium: 'Memory' }) },
      });
      await node.start();
      const after = (object, change, ...rules) => {
        node.api.annotate(object, change);
        return node.holds(pod, wbps(2, '7:1'), ...rules);
      };
      await after(pod, {});
      await after(shop, { [SCRATCH]: '4Mi' }, wbps(4, '7:2'));
      await after(pod, { [SCRATCH]: '9Mi' }, wbps(9, '7:2'));
      await after(
        pod,
        { [SCRATCH]: '9m', 'kube-ration.io/scratch-read-bps': '3Mi' },
        `7:2 rbps=${3 * MI} wbps=${9 * MI}`,
      );
      await after(pod, { [SCRATCH]: 'max', 'kube-ration.io/scratch-read-bps': null });
      await after(shop, { 'kube-ration.io/max-scratch-write-bps': '6Mi' }, wbps(6, '7:2'));
      node.api.annotate(pod, { [SCRATCH]: null });
      await after(shop, { [SCRATCH]: null, 'kube-ration.io/max-scratch-write-bps': null });
      await eventually(() => {
        const said = node.api.events(pod).map(({ message }) => message);
        assert.ok(said.includes(`volume "(scratch)" on 7:2: write-bps 4Mi (Namespace shop ${SCRATCH})`));
        assert.match(said.join(), /scratch-write-bps: "9m": m is a thousandth.*9Mi, stays/);
        assert.match(said.at(-1), /"\(scratch\)" has no IO limit/);
      });
    });

    it('is one budget for two disks, even if the emptyDir hides among other volumes', async () => {
      const others = Array.from({ length: 200 }, (_, n) => [`c${n}`, { source: { configMap: {} } }]);
      const volumes = { ...Object.fromEntries(others), tmp: emptyDir() };
      const pod = node.addPod({ annotations: { [SCRATCH]: '8Mi' }, volumes });
      await node.start();
      await node.holds(pod, wbps(4, '7:2'), wbps(4, '7:3'));
    });

    it('shares the stricter limit with a volume on its disk, and both Events say so', async () => {
      const annotations = { [SCRATCH]: '4Mi', [WRITE_BPS]: '9Mi' };
      const pod = node.addPod({ annotations, volumes: { data: { device: '7:2' } } });
      await node.start();
      await node.holds(pod, wbps(4, '7:2'));
      const [ofData, ofScratch] = await node.said(pod, 'IoLimitApplied', 'IoLimitApplied');
      assert.match(ofData, /the stricter write-bps of "\(scratch\)" wins: 4Mi/);
      assert.match(ofScratch, /shares device 7:2 and its budget with "data"$/);
    });

    it('names a logical volume that lies on its disk', async () => {
      node.tree.blockDevice('dm-0', '253:0', { 'slaves/loop2/dev': '7:2\n' });
      const pod = node.addPod({ annotations: { [SCRATCH]: '4Mi' }, volumes: { data: { device: '253:0' } } });
      await node.start();
      assert.match((await node.said(pod, 'IoLimitApplied'))[0], /the limit also holds for "data"/);
    });

    it('limits emptyDirs alone where root filesystems have no device, and says so', async () => {
      node.tree.mount('/images', { device: '0:60', fsType: 'zfs' });
      const annotations = { [SCRATCH]: '4Mi' };
      const pod = node.addPod({ annotations, volumes: { tmp: emptyDir() } });
      const bare = node.addPod({ name: 'bare', annotations, volumes: {} });
      await node.start();
      await node.holds(pod, wbps(4, '7:3'));
      assert.match((await node.said(pod, 'IoLimitApplied'))[0], /root filesystems are not limited: zfs/);
      assert.match((await node.said(bare, 'IoLimitUnsupported'))[0], /zfs has no block device/);
    });

    it('is left by a sidecar for one driver, which says so until another has it', async () => {
      const pod = node.addPod({ annotations: { [SCRATCH]: '4Mi' }, volumes: {} });
      const first = await node.start({ drivers: ['a.io'], resyncMs: 50 });
      assert.match((await node.said(pod, 'IoLimitUnsupported'))[0], /give one --driver scratch too/);
      assert.deepEqual(node.rules(pod), []);
      await node.start({ drivers: ['scratch'] });
      await node.holds(pod, wbps(4, '7:2'));
      await eventually(async () => assert.deepEqual(await first.pods(), []));
    });

    it('asks a slow runtime once, and holds up no pass for its answer', async () => {
      const answers = [];
      const cri = { rootFsFolder: () => new Promise((resolve) => answers.push(resolve)) };
      const folders = new NodeFolders(cri, node.tree.procRoot, scratch.dir());
      await assert.rejects(folders.rootFsMount(), /has not yet said/);
      answers[0](SNAPSHOTS);
      assert.deepEqual([(await folders.rootFsMount()).device, answers.length], ['7:2', 1]);
    });

    it("is found from a pod, through the node's mounts, where containerd's root is a link", async () => {
      const [own, host] = [scratch.dir(), scratch.dir()];
      const hostname = '/containerd/io.containerd.grpc.v1.cri/sandboxes/a/hostname /etc/hostname';
      writeTree(own, {
        'self/mountinfo': `1 0 0:9 / / rw - overlay overlay rw\n2 1 8:16 ${hostname} ro - xfs /dev/sdb rw\n`,
      });
      writeTree(host, { '1/mountinfo': '1 0 8:0 / / rw - ext4 /dev/sda rw\n' });
      const cri = { rootFsFolder: async () => SNAPSHOTS };
      const folders = new NodeFolders(cri, own, host);
      assert.deepEqual(
        [(await folders.rootFsMount()).device, folders.mountUnder('/srv').device],
        ['8:16', '8:0'],
      );
      await assert.rejects(new NodeFolders(cri, own, own).rootFsMount(), /mount its \/proc\/1\/mountinfo/);
    });
  });

  it('limits an emptyDir and a hostPath by their own keys alone, and lifts a key that went while it was down', async () => {
    node.tree.mount('/disks/one', { device: '7:1' });
    const volumes = {
      host: { source: { hostPath: { path: '/link' } } },
      tmp: emptyDir(),
      cache: emptyDir({ medium: 'Memory' }),
      unnamed: { source: { hostPath: { path: '/images' } } },
    };
    const keys = { host: '3Mi', tmp: '4Mi', cache: '5Mi' };
    const annotations = Object.fromEntries(
      Object.entries(keys).map(([name, value]) => [`${name}.${WRITE_BPS}`, value]),
    );
    node.api.put({ kind: 'Namespace', metadata: { name: 'shop', annotations: { [WRITE_BPS]: '2Mi' } } });
    const pod = node.addPod({ annotations, volumes });
    pod.container.mounts = [{ hostPath: '/link', source: '/disks/one/a' }];
    const sidecar = await node.start();
    await node.holds(pod, wbps(3, '7:1'), wbps(4, '7:3'));
    await sidecar.volume({ state: 'unsupported', message: 'it lies in memory' }, 'cache');
    await sidecar.stop();
    node.api.annotate(pod, { [`host.${WRITE_BPS}`]: null });
    await node.start();
    await node.holds(pod, wbps(4, '7:3'));
  });
});

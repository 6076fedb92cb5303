import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdirSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname, join } from 'node:path';
import sinon from 'sinon';
import { NodeLayout } from '../../../shared/node/layout.ts';
import { NodeTree } from '../../fakes/node-tree.ts';
import { Runtime } from '../../fakes/runtime.ts';
import { useScratch, writeTree } from '../../scratch.ts';

const USUAL = '/run/containerd/containerd.sock';
const K3S = '/run/k3s/containerd/containerd.sock';
const PLUGINS = '/var/lib/kubelet/device-plugins';
const podWith = (uid) => ({ metadata: { uid, name: 'db-0', namespace: 'shop' } });

describe('NodeLayout', () => {
  const scratch = useScratch();
  let tree, skippedMs;
  beforeEach(() => {
    tree = new NodeTree(scratch.dir());
    skippedMs = 0;
    const now = performance.now.bind(performance);
    const stub = sinon.stub(performance, 'now').callsFake(() => now() + skippedMs);
    scratch.defer(() => stub.restore());
  });

  const at = (path) => join(tree.root, path);
  const later = () => (skippedMs += 10_000);
  function folder(path) {
    mkdirSync(at(path), { recursive: true });
    return at(path);
  }
  function open(flags) {
    const layout = new NodeLayout(
      { hostRoot: tree.root, procRoot: tree.procRoot, ...flags },
      { timeoutMs: 30_000 },
    );
    scratch.defer(() => layout.close());
    return layout;
  }
  async function runtimeAt(path) {
    folder(dirname(path));
    const runtime = await Runtime.listen(at(path));
    scratch.defer(() => runtime.stop());
    return runtime;
  }
  /** This process listens, so it is kubelet. `root` is its view of the node. */
  async function kubelet(args, { root = '/', plugins = PLUGINS } = {}) {
    const server = createServer((socket) => socket.destroy());
    await once(server.listen(join(folder(plugins), 'kubelet.sock')), 'listening');
    scratch.defer(() => server.close());
    writeTree(tree.procRoot, { [`${process.pid}/cmdline`]: ['kubelet', ...args, ''].join('\0') });
    symlinkSync(folder(root), join(tree.procRoot, `${process.pid}/root`));
  }
  const inPod = (uid) => tree.mount('/etc/hosts', { device: '8:1', root: `/kubelet/pods/${uid}/etc-hosts` });

  describe('the runtime', () => {
    async function expectChosen(layout, runtime, evidence) {
      const found = await layout.runtime();
      assert.equal(found.value.endpoint, runtime.endpoint);
      assert.match(found.evidence, evidence);
    }

    for (const path of [K3S, '/run/k0s/containerd.sock', '/var/snap/microk8s/common/run/containerd.sock']) {
      it(`is the one at ${path} beside an idle containerd, on a node without pods`, async () => {
        await runtimeAt(USUAL);
        await expectChosen(open(), await runtimeAt(path), /no pod yet; .*containerd\.sock answers too/);
      });
    }

    it('is chosen by the strongest sign, wherever its socket is', async () => {
      const [usual, k3s] = [await runtimeAt(USUAL), await runtimeAt(K3S)];
      k3s.isNetworkReady = false;
      k3s.add(podWith('stopped'), 'main', { sandboxStopped: true });
      await expectChosen(open(), usual, /has a pod network/);
      k3s.add(podWith('left-over'), 'main');
      await expectChosen(open(), k3s, /runs pods/);
      usual.add(podWith('current'), 'main');
      folder('/var/lib/kubelet/pods/current');
      await expectChosen(open(), usual, /in kubelet's folder/);
      await kubelet(['--container-runtime-endpoint', `unix://${K3S}`]);
      await expectChosen(open(), k3s, /kubelet's settings name it/);
      inPod('current');
      await expectChosen(open(), usual, /runs this pod/);
      await expectChosen(open({ criEndpoint: k3s.endpoint }), k3s, /--cri-endpoint/);
    });

    it('changes to one that comes up later, and stays with that while it is away', async () => {
      const idle = await runtimeAt(K3S);
      const layout = open();
      await expectChosen(layout, idle, /no pod yet/);
      const real = await runtimeAt('/run/crio/crio.sock');
      const { id } = real.add(podWith('first'), 'main');
      later();
      assert.deepEqual(
        (await layout.cri.list()).map((each) => each.id),
        [id],
      );

      real.stop();
      for (let round = 0; round < 3; round++, later())
        await assert.rejects(layout.cri.list(), { code: 'unavailable' });
      await real.start();
      await expectChosen(layout, real, /runs pods/);
    });

    it("is found at any path in kubelet's own view, by its last drop-in, and no other is taken meanwhile", async () => {
      await runtimeAt(USUAL);
      writeTree(at('/node'), {
        'etc/config.yaml': `containerRuntimeEndpoint: unix://${USUAL}`,
        'etc/d/10.conf': 'containerRuntimeEndpoint: unix:///var/run/x.sock',
        'etc/d/20.conf': 'cgroupDriver: systemd',
        'var/.keep': '',
      });
      symlinkSync('/run', at('/node/var/run'));
      await kubelet(['--config=/etc/config.yaml', '--config_dir', '/etc/d'], { root: '/node' });
      const layout = open();
      await assert.rejects(layout.runtime(), /x\.sock: ENOENT; .*containerd\.sock: not kubelet's/);
      assert.equal((await layout.cgroupDriver()).value, 'systemd');
      await runtimeAt('/node/run/x.sock');
      assert.match((await layout.runtime()).value.endpoint, /\/root\/run\/x\.sock$/);
    });

    it("is never one that lacks the agent's own pod, even with sandboxes left over", async () => {
      inPod('ours');
      (await runtimeAt(USUAL)).add(podWith('left-over'), 'main');
      const layout = open();
      await assert.rejects(layout.runtime(), /containerd\.sock: not kubelet's\): .*mount its socket/);
      const k3s = await runtimeAt(K3S);
      k3s.add(podWith('ours'), 'main');
      await expectChosen(layout, k3s, /runs this pod/);
    });

    it('takes no word from a process that is only named kubelet', async () => {
      const [usual] = [await runtimeAt(USUAL), await runtimeAt('/tmp/x.sock')];
      writeTree(tree.procRoot, {
        '77/comm': 'kubelet\n',
        '77/cmdline': 'kubelet\0--container-runtime-endpoint=/tmp/x.sock',
      });
      await expectChosen(open(), usual, /no pod yet$/);
    });
  });

  describe("kubelet's root", () => {
    async function expectRoot(layout, path, state, evidence) {
      const found = await layout.kubeletRoot();
      assert.deepEqual([found.value, found.state], [path, state]);
      assert.match(found.evidence, evidence);
    }

    it("is guessed until kubelet starts, and then is its flag's, and not a stale usual one", async () => {
      folder('/var/lib/kubelet/pods');
      folder('/data/kubelet/pods');
      const layout = open();
      await expectRoot(layout, at('/var/lib/kubelet'), 'guessed', /a usual place/);
      await kubelet(['--root-dir=/old', '--root-dir', '/data/kubelet/']);
      later();
      await expectRoot(layout, at('/data/kubelet'), 'found', /has --root-dir=\/data\/kubelet$/);
      await expectRoot(open({ kubeletRoot: tree.kubeletRoot }), tree.kubeletRoot, 'found', /--kubelet-root/);
    });

    it("is hidden where the usual place is missing, or lacks the agent's own pod", async () => {
      await expectRoot(open(), at('/var/lib/kubelet'), 'hidden', /a usual place/);
      inPod('u');
      folder('/var/lib/kubelet/pods');
      await expectRoot(open(), at('/var/lib/kubelet'), 'hidden', /none has this pod's folder/);
      folder('/proc/1/root/var/lib/k0s/kubelet/pods/u');
      await expectRoot(open(), at('/proc/1/root/var/lib/k0s/kubelet'), 'found', /has this pod's folder/);
    });

    it('is told by the runtime, and reached through pid 1 where the pod does not mount it', async () => {
      const mounts = ['/data/pods/u/cache', '/mnt/k/pods/u/containers/main/1a'].map((hostPath) => ({
        hostPath,
      }));
      (await runtimeAt(K3S)).add(podWith('u'), 'main', { mounts });
      await expectRoot(open(), '/mnt/k', 'hidden', /the runtime mounts files of shop\/db-0 from \/mnt\/k$/);
      folder('/proc/1/root/mnt/k/pods');
      await expectRoot(open(), at('/proc/1/root/mnt/k'), 'found', /the runtime mounts/);
    });

    for (const [root, mounted] of [
      ['/var/lib/k0s/kubelet', 'pods'],
      ['/data/kubelet', 'pods'],
      ['/host/mnt/disk', 'pods/u/volumes/kubernetes.io~projected/token'],
    ]) {
      it(`is ${root} for a pod that finds its own folder there, without hostPID or a runtime`, async () => {
        inPod('u');
        tree.mount(folder('/var/lib/kubelet/pods'), { device: '8:1' });
        folder(`${root}/pods/u`);
        tree.mount(at(`${root}/${mounted}`), { device: '8:2' });
        await expectRoot(open(), at(root), 'found', /this pod's folder/);
      });
    }
  });

  describe('the folder for device plugins', () => {
    const found = async (flags) => (await open(flags).devicePluginDir()).value;

    it('stays in its place under a moved root, even one that was copied with a dead socket', async () => {
      writeTree(at('/data'), { 'device-plugins/kubelet.sock': '' });
      await kubelet([]);
      assert.equal(await found({ kubeletRoot: at('/data') }), at(PLUGINS));
      assert.equal(await found({ kubeletRoot: at('/data'), devicePluginDir: '/given' }), '/given');
    });

    it('is below --kubelet-root if kubelet listens there', async () => {
      folder(PLUGINS);
      await kubelet([], { plugins: '/mounted/device-plugins' });
      assert.equal(await found({ kubeletRoot: at('/mounted') }), at('/mounted/device-plugins'));
    });
  });

  describe("a pod's cgroup", () => {
    async function expectPod(layout, uid, path, by) {
      const found = await (await layout.cgroups()).locatePod(uid, 'io');
      assert.deepEqual([found.cgroup.dir, found.by], [tree.ioDir(path), by]);
    }

    for (const uid of ['etcd-node.1', 'my-pod-7', 'runtime', '7C0E9D52-3B1A-4F68-9A47-D2E5B8C1F063']) {
      const slice = `a-kubepods-burstable-pod${uid.replaceAll('-', '_')}.slice`;
      for (const [driver, path, said] of [
        ['cgroupfs', `/a/b/kubepods/pod${uid}`, `/a/b/kubepods/pod${uid}/5a`],
        ['systemd', `/a.slice/a-kubepods.slice/a-kubepods-burstable.slice/${slice}`, `${slice}:crio:5a`],
      ]) {
        it(`is found for the UID ${uid} under ${driver}, by the runtime and without it`, async () => {
          for (const each of [path, '/podruntime/kubelet']) tree.cgroup(each);
          await expectPod(open(), uid, path, 'search');
          assert.equal((await open().cgroupDriver()).value, driver);
          (await runtimeAt(USUAL)).add(podWith(uid), 'main', { sandboxCgroupsPath: said });
          await expectPod(open(), uid, path, 'runtime');
          assert.deepEqual(await open().cgroupDriver(), {
            value: driver,
            evidence: "the runtime's path for shop/db-0 is spelt so",
          });
        });
      }
    }

    it("is the runtime's of two twins, unless --cgroup-driver says otherwise", async () => {
      const [plain, slice] = ['/kubepods/podu', '/kubepods.slice/kubepods-podu.slice'];
      tree.process(5, `${plain}/left-over`);
      tree.cgroup(slice);
      const runtime = Object.assign(await runtimeAt(USUAL), { cgroupDriver: 'SYSTEMD' });
      runtime.add(podWith('u'), 'main', { cgroupsPath: 'kubepods-podu.slice:cri-containerd:c0' });
      await expectPod(open(), 'u', slice, 'runtime');
      assert.deepEqual(await open().cgroupDriver(), { value: 'systemd', evidence: 'the runtime says so' });
      await expectPod(open({ cgroupDriver: 'cgroupfs' }), 'u', plain, 'search');
    });

    it('is never the parent that all containers share without cgroupsPerQOS', async () => {
      const container = (await runtimeAt(USUAL)).add(podWith('u'), 'main');
      tree.process(5, (container.cgroupsPath = `/k8s.io/${container.id}`));
      const cgroups = await open().cgroups();
      for (const uid of ['u', container.id]) await assert.rejects(cgroups.ofPod(uid), { code: 'not-found' });
      assert.equal(
        (await cgroups.ofContainer({ id: container.id, podUid: 'u' })).dir,
        tree.ioDir(container.cgroupsPath),
      );
    });

    it('costs one question for each pod, and one in all while the runtime is away', async () => {
      const runtime = await runtimeAt(USUAL);
      for (const uid of ['a', 'b', 'c']) tree.container(runtime, podWith(uid), 'main');
      const layout = open();
      const [cgroups, asked] = [await layout.cgroups(), sinon.spy(layout.cri, 'cgroupsPathInPod')];
      for (let round = 0; round < 3; round++, later()) await cgroups.ofPod('a');
      runtime.stop();
      for (const uid of ['a', 'b', 'c']) await cgroups.ofPod(uid);
      assert.deepEqual(asked.args, [['a'], ['b']]);
    });
  });
});

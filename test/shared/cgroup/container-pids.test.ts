import assert from 'node:assert/strict';
import { join } from 'node:path';
import { Cgroups, ContainerPids } from '../../../shared/cgroup/index.ts';
import { CriClient } from '../../../shared/cri/index.ts';
import { useScratch } from '../../scratch.ts';
import { NodeTree } from '../../fakes/node-tree.ts';
import { Runtime } from '../../fakes/runtime.ts';

const U = '7c0e9d52-3b1a-4f68-9a47-d2e5b8c1f063';
const U_ = U.replaceAll('-', '_');
const HASH = '5d41c0ffee4b2a76b9719d911017c592';
const [C, SANDBOX, NODE] = ['c0', '5a', 'd0'].map((pair) => pair.repeat(32));

const PODS = {
  cgroupfs: {
    Guaranteed: `/kubepods/pod${U}`,
    Burstable: `/kubepods/burstable/pod${U}`,
    BestEffort: `/kubepods/besteffort/pod${U}`,
  },
  systemd: {
    Guaranteed: `/kubepods.slice/kubepods-pod${U_}.slice`,
    Burstable: `/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod${U_}.slice`,
    BestEffort: `/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod${U_}.slice`,
  },
};
const slice = (pod) => pod.split('/').at(-1);
const containerd = (pod) => ({
  pod,
  leaf: `cri-containerd-${C}.scope`,
  said: `${slice(pod)}:cri-containerd:${C}`,
});
const plain = (pod) => ({ pod, leaf: C, said: `${pod}/${C}` });
const crio = (pod) => ({ pod, leaf: `crio-${C}.scope`, said: `${slice(pod)}:crio:${C}` });

const RUNTIMES = {
  containerd: { cgroupfs: plain, systemd: containerd },
  'CRI-O': { cgroupfs: (pod) => ({ pod, leaf: `crio-${C}`, said: `${pod}/crio-${C}` }), systemd: crio },
  'cri-dockerd': {
    cgroupfs: (pod) => ({ pod, leaf: C }),
    systemd: (pod) => ({ pod, leaf: `docker-${C}.scope` }),
  },
};

/**
 * `said` is the runtime's cgroupsPath; `dir` the container's cgroup where that is not `pod/leaf`; `child` where
 * its processes are; `seen` how /proc spells it; `others` cgroups of processes that are not the container's.
 */
const LAYOUTS = {
  ...Object.fromEntries(
    Object.entries(RUNTIMES).flatMap(([runtime, drivers]) =>
      Object.entries(drivers).flatMap(([driver, layout]) =>
        Object.entries(PODS[driver]).map(([qos, pod]) => [`${runtime}, ${driver}, ${qos}`, layout(pod)]),
      ),
    ),
  ),
  "crun's child cgroup": { ...crio(PODS.systemd.Burstable), child: '/container' },
  'conmon in the pod and in system.slice': {
    ...crio(PODS.systemd.Burstable),
    others: [`${PODS.systemd.Burstable}/crio-conmon-${C}.scope`, `/system.slice/crio-conmon-${C}.scope`],
  },
  'conmon under cgroupfs': {
    ...RUNTIMES['CRI-O'].cgroupfs(PODS.cgroupfs.Burstable),
    others: [`${PODS.cgroupfs.Burstable}/crio-conmon-${C}`],
  },
  'a sandbox beside the container': {
    ...plain(PODS.cgroupfs.Burstable),
    others: [`${PODS.cgroupfs.Burstable}/${SANDBOX}`],
  },
  kind: containerd(
    `/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort-pod${U_}.slice`,
  ),
  'a custom root under cgroupfs': plain(`/a/kubepods/burstable/pod${U}`),
  'a custom root under systemd': containerd(
    `/a.slice/a-kubepods.slice/a-kubepods-burstable.slice/a-kubepods-burstable-pod${U_}.slice`,
  ),
  'a full slice path from the runtime': {
    ...containerd(PODS.systemd.Guaranteed),
    said: `${PODS.systemd.Guaranteed}:cri-containerd:${C}`,
  },
  'k3s without systemd, and Talos': {
    ...plain(PODS.cgroupfs.BestEffort),
    others: ['/podruntime/kubelet', '/system/apid'],
  },
  'minikube, seen from its host': {
    ...plain(`/docker/${NODE}/kubepods/besteffort/pod${U}`),
    said: `/kubepods/besteffort/pod${U}/${C}`,
  },
  'minikube, seen from inside': {
    ...plain(PODS.cgroupfs.BestEffort),
    mountRoot: `/docker/${NODE}`,
    seen: `/docker/${NODE}${PODS.cgroupfs.BestEffort}/${C}`,
  },
  'kubelet on systemd and the runtime on cgroupfs': {
    ...containerd(PODS.systemd.Burstable),
    dir: `/system.slice/containerd.service/${slice(PODS.systemd.Burstable)}:cri-containerd:${C}`,
  },
  'the same mismatch at the top of the tree': {
    ...containerd(PODS.systemd.Burstable),
    dir: `/${slice(PODS.systemd.Burstable)}:cri-containerd:${C}`,
  },
  'a static pod under systemd': {
    ...containerd(`/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod${HASH}.slice`),
    uid: HASH,
  },
  'a static pod under cgroupfs': { ...plain(`/kubepods/pod${HASH}`), uid: HASH },
  'a private cgroup namespace in the same pod': {
    ...crio(PODS.systemd.Burstable),
    mountRoot: '/../../../..',
    seen: `/../crio-${C}.scope`,
  },
  'a private cgroup namespace in another pod': {
    ...plain(PODS.cgroupfs.Burstable),
    mountRoot: '/../../../..',
    seen: `/../../../burstable/pod${U}/${C}`,
  },
};

describe('cgroup layouts', () => {
  const scratch = useScratch();

  async function node(options) {
    const tree = new NodeTree(scratch.dir(), options);
    const runtime = await Runtime.listen(join(tree.root, 'cri.sock'));
    const cri = new CriClient({ endpoint: runtime.endpoint });
    scratch.defer(() => (cri.close(), runtime.stop()));
    const cgroups = await Cgroups.discover({ procRoot: tree.procRoot });
    return { tree, runtime, cgroups, pids: new ContainerPids(cri, cgroups) };
  }
  const podWith = (uid) => ({ metadata: { uid, name: 'db-0', namespace: 'shop' } });

  for (const [name, layout] of Object.entries(LAYOUTS)) {
    it(`finds the pod, the container and its pids on v1, v2 and hybrid: ${name}`, async () => {
      const {
        pod,
        leaf,
        said,
        dir = `${pod}/${leaf}`,
        child = '',
        seen = dir,
        others = [],
        uid = U,
      } = layout;
      for (const mode of ['v1', 'v2', 'hybrid']) {
        const { tree, runtime, cgroups, pids } = await node({ mode, mountRoot: layout.mountRoot });
        tree.cgroup(pod);
        for (const pid of [1200, 90, 305]) tree.process(pid, dir + child, seen + child);
        others.forEach((path, index) => tree.process(7000 + index, path));
        runtime.add(podWith(uid), 'main', { id: C, pid: 90, cgroupsPath: said });

        assert.deepEqual(await pids.pidsOf(`containerd://${C}`), [90, 305, 1200], mode);
        assert.equal((await cgroups.ofPod(uid, 'io')).dir, tree.ioDir(pod));
        for (const clues of [{ cgroupsPath: said }, { pid: 90 }, { podUid: uid }, {}]) {
          const found = await cgroups.ofContainer({ id: C, ...clues }, 'io');
          assert.deepEqual([found.dir, found.hierarchy.version], [tree.ioDir(dir), mode === 'v2' ? 2 : 1]);
        }
        const owners = await pids.containersOf([305, ...others.map((_, index) => 7000 + index)]);
        assert.deepEqual(
          [...owners.values()].map((owner) => owner?.id),
          [C, ...others.map(() => undefined)],
        );
      }
    });
  }

  it('says that a Kata container has no cgroup of its own, and still finds its pod', async () => {
    const { tree, runtime, cgroups, pids } = await node();
    const { pod, said } = plain(PODS.cgroupfs.Burstable);
    tree.process(40, `${pod}/kata_${SANDBOX}`);
    tree.process(41, `/kata_overhead/${SANDBOX}`);
    runtime.add(podWith(U), 'main', { id: C, pid: 40, cgroupsPath: said });

    await assert.rejects(pids.pidsOf(C), {
      code: 'not-found',
      message: /pid 40 is in .*kata_.*not this container's/,
    });
    assert.equal((await cgroups.ofPod(U)).dir, tree.ioDir(pod));
  });

  it("refuses to call gVisor's empty container cgroup a container without processes", async () => {
    const { tree, runtime, pids } = await node({ mode: 'v1' });
    const { pod, said } = plain(PODS.cgroupfs.Burstable);
    tree.process(40, `${pod}/${SANDBOX}`);
    tree.cgroup(said);
    runtime.add(podWith(U), 'main', { id: C, pid: 40, cgroupsPath: said });

    await assert.rejects(pids.pidsOf(C), { code: 'not-found', message: /shows no process.*gVisor/ });
  });

  it("is not misled by a tenant that names its child cgroups after another's pod and container", async () => {
    const { tree, runtime, cgroups, pids } = await node();
    const victim = tree.container(runtime, podWith(U), 'main', [10]);
    const tenant = tree.container(runtime, podWith(HASH), 'main', [20]);
    tree.process(21, `${tenant.cgroupsPath}/pod${U}/${victim.id}`);

    assert.equal((await pids.containersOf([21])).get(21).id, tenant.id);
    assert.equal((await cgroups.ofContainer({ id: victim.id })).dir, tree.ioDir(victim.cgroupsPath));
    assert.deepEqual(await cgroups.pids(await cgroups.ofPod(U)), [10]);
  });

  it("lists all containers' pids afresh each time, with an error for one that it cannot read", async () => {
    const { tree, runtime, pids } = await node();
    const { id, cgroupsPath } = tree.container(runtime, podWith(U), 'main', [10]);
    const lost = runtime.add(podWith(HASH), 'main');
    runtime.add(podWith(U), 'init', { state: 'exited' });

    const first = await pids.pidsOfAll();
    assert.deepEqual([...first.keys()], [id, lost.id]);
    assert.deepEqual(first.get(id), [10]);
    assert.match(first.get(lost.id).message, /found no cgroup/);

    tree.process(9, `${cgroupsPath}/child`);
    assert.deepEqual((await pids.pidsOfAll()).get(id), [9, 10]);
  });

  it('leaves out a pid that has exited, and reports an exited container as such', async () => {
    const { tree, runtime, pids } = await node();
    const container = tree.container(runtime, podWith(U), 'main', [10]);
    assert.deepEqual([...(await pids.containersOf([10, 11])).keys()], [10]);
    container.state = 'exited';
    await assert.rejects(pids.pidsOf(container.id), /\(shop\/db-0 main\) has exited/);
  });
});

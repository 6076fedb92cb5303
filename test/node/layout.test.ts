import assert from 'node:assert/strict';
import { existsSync, mkdtempSync, readdirSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { NodeLayout } from '../../shared/node/layout.ts';
import { DEFAULT_DEVICE_PLUGIN_DIR } from '../../shared/node/usual-paths.ts';
import { CORE, gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { expectOk, kubeletCommand } from '../lab/daemons.ts';
import { Lab } from '../lab/lab.ts';
import { LAB_ADDRESS, RATION } from '../lab/layout.ts';
import { Service } from '../lab/service.ts';
import { useScratch } from '../scratch.ts';
import { io, MI } from './storage-node.ts';
import { containerId, readThrottles, throttledCgroup } from './throttles.ts';

/** A containerd with CRI on and nothing to do, as a distribution's package leaves it. */
const idleSettings = (dir) => `version = 2
root = "${dir}/root"
state = "${dir}/state"
grpc.address = "${dir}/containerd.sock"
[plugins]
"io.containerd.internal.v1.opt".path = "${dir}/opt"
"io.containerd.nri.v1.nri".disable = true
"io.containerd.grpc.v1.cri" = { disable_apparmor = true, cni = { conf_dir = "${dir}/cni", bin_dir = "${dir}/cni" } }
`;

describe("the node's layout, on real containerd and kubelet", () => {
  const scratch = useScratch();
  let lab, namespace;
  const until = (check) => eventually(check, lab.patience);
  function openLayout() {
    const layout = new NodeLayout({});
    scratch.defer(() => layout.close());
    return layout;
  }

  beforeEach(async () => {
    lab = Lab.current();
    namespace = await lab.namespace();
  });

  it("has a pod's cgroup from its sandbox, and kubelet's runtime wherever an idle one has the usual socket", async () => {
    scratch.defer(() => namespace.delete());
    const pod = await lab.startPod({ namespace });
    const { uid } = pod.metadata;
    const layout = openLayout();
    const { cgroup, by } = await (await layout.cgroups()).locatePod(uid, 'io');
    assert.deepEqual([basename(cgroup.dir), by], [`pod${uid}`, 'runtime']);
    assert.notEqual(basename(await layout.cri.cgroupsPathInPod(uid)), containerId(pod));
    assert.equal((await layout.cgroupDriver()).value, 'cgroupfs');
    assert.match(
      (await layout.kubeletRoot()).evidence,
      /the runtime mounts files of .* from \/var\/lib\/kubelet$/,
    );
    assert.ok(existsSync(await layout.cri.rootFsFolder()));

    const dir = mkdtempSync('/run/idle-');
    writeFileSync(join(dir, 'config.toml'), idleSettings(dir));
    const argv = ['containerd', '--config', join(dir, 'config.toml')];
    const idle = await new Service(lab.machine, { name: 'idle containerd', argv }).start();
    scratch.defer(() => idle.stop());
    await idle.until('boot', () => assert.match(idle.log(), /successfully booted/));

    /** Runs `ration` with the idle runtime in the usual folder, and kubelet's in `folder`, if in any. */
    async function ration(folder, ...args) {
      const move = folder ? `mkdir -p ${folder} && mount --bind /run/containerd ${folder} && ` : '';
      const script = `${move}mount --bind ${dir} /run/containerd && exec "$@"`;
      const unshare = ['unshare', '--mount', '--propagation', 'slave', 'sh', '-c', script, 'sh'];
      return lab.machine.attempt([...unshare, process.execPath, RATION, ...args]);
    }
    const { pid } = await layout.cri.inspect(containerId(pod));
    for (const folder of ['/run/k3s/containerd', '/run/k0s', undefined]) {
      const { stdout, stderr } = await ration(folder, 'pids', containerId(pod));
      assert.ok(stdout.split('\n').includes(`${pid}`), `${folder}: ${stderr}`);
    }
    const { stdout } = await ration('/run/k3s/containerd', 'doctor', '--agent', 'blkio', '-o', 'json');
    assert.match(
      JSON.parse(stdout).checks.find(({ check }) => check === 'runtime').detail,
      /at unix:\/\/\/run\/k3s\/containerd\/containerd\.sock: kubelet's settings name it; \/run\/containerd\/containerd\.sock answers too$/,
    );
  });

  it('lets agents with no flag follow a kubelet that starts after them, with its root on another path', async () => {
    const root = '/var/lib/data-disk/kubelet';
    const [disk, driver] = await Promise.all([
      lab.localVolume({ namespace }),
      buildFakeDriver(mkdtempSync(join(lab.scratch, 'driver-')), '1x16Gi'),
    ]);
    await lab.kubelet.stop();
    const argv = [...kubeletCommand(lab.paths, LAB_ADDRESS), `--root-dir=${root}`];
    const kubelet = new Service(lab.machine, { name: 'kubelet', argv });
    const agents = [];
    try {
      agents.push(await lab.startAgent('gpu', ['--driver-root', driver.root]), await lab.startAgent('blkio'));
      await kubelet.start();
      await kubelet.until('serve', () => expectOk('http://127.0.0.1:10248/healthz'));
      await Promise.all(agents.map((agent) => agent.ready()));
      await until(async () => {
        const { status } = await lab.api('GET', `/api/v1/nodes/${lab.nodeName}`);
        assert.equal(status.allocatable[CORE], '100');
      });
      const pod = await lab.startPod({
        ...{ namespace, limits: gpu(10, 4), volumes: { data: disk } },
        annotations: io({ 'write-bps': '10Mi' }),
      });
      assert.ok(readdirSync(join(root, 'pods')).includes(pod.metadata.uid));
      assert.match(await lab.exec(pod, 'main', ['sh', '-c', 'echo $RATION_GPU_UUIDS']), /^GPU-/);
      await until(() =>
        assert.deepEqual(readThrottles(throttledCgroup(pod)), { [disk.device]: { 'write-bps': 10 * MI } }),
      );
      const layout = openLayout();
      const { value, evidence } = await layout.kubeletRoot();
      assert.deepEqual([value, (await layout.devicePluginDir()).value], [root, DEFAULT_DEVICE_PLUGIN_DIR]);
      assert.match(evidence, /has --root-dir=/);
    } finally {
      if (kubelet.running) await namespace.delete();
      for (const each of [...agents, kubelet]) await each.stop();
      await lab.kubelet.start();
      await disk.release();
    }
  });
});

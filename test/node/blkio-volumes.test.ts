import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { KubeletVolumes } from '../../blkio-sidecar/targets/kubelet-volumes.ts';
import { persistentVolumeSchema } from '../../blkio-sidecar/targets/storage-objects.ts';
import { eventually } from '../eventually.ts';
import { BUSYBOX_IMAGE, CSI_DRIVER } from '../lab/lab.ts';
import { directWrite } from './direct-write.ts';
import { io, MI, useStorageNode } from './storage-node.ts';
import { readThrottles, throttledCgroup } from './throttles.ts';

const writeLimit = (mib) => ({ 'write-bps': mib * MI });

/** Mounts a filesystem whose server never answers, so that whatever touches it hangs. Gives what removes it. */
async function hangMount(lab, path) {
  const script =
    'exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$0" && ' +
    'echo mounted && exec sleep inf';
  let output = '';
  const server = await lab.machine.spawn(['sh', '-c', script, path], {
    onOutput: (text) => (output += text),
  });
  await eventually(() => assert.equal(output, 'mounted\n'));
  return async () => {
    server.kill('SIGKILL');
    await server.exited;
    await lab.run(['umount', '--no-canonicalize', '--lazy', path]);
  };
}

describe('ration blkio beside a real CSI driver', () => {
  const node = useStorageNode();

  it('limits every kind of volume, each on its own device', async () => {
    const kinds = {
      claimed: ['csiVolume'],
      raw: ['csiVolume', { block: true }],
      mknod: ['csiVolume', { block: true, attributes: { publish: 'mknod' } }],
      inline: ['inlineVolume'],
      ephemeral: ['ephemeralVolume'],
      sub: ['csiVolume'],
      local: ['localVolume'],
      'local-raw': ['localVolume', { block: true }],
      stale: [
        'csiVolume',
        { attributes: { 'carina.storage.io/major': '7', 'carina.storage.io/minor': '999' } },
      ],
    };
    const volumes = {};
    for (const [name, args] of Object.entries(kinds)) volumes[name] = await node.volume(...args);
    const names = Object.keys(volumes);
    const annotations = Object.assign(...names.map((name, i) => io({ 'write-bps': `${i + 2}Mi` }, name)));
    const manifest = node.lab.pod({ namespace: node.namespace, annotations, volumes });
    manifest.spec.containers[0].volumeMounts.find(({ name }) => name === 'sub').subPath = 'a/b';

    const sidecar = await node.startSidecar();
    const pod = await node.lab.waitRunning(await node.lab.create(manifest));

    await node.holds(
      pod,
      Object.fromEntries(names.map((name, i) => [volumes[name].device, writeLimit(i + 2)])),
    );
    assert.ok((await directWrite(node.lab, pod, '/dev/raw', 4)) < 3 * 1.25);
    const { notes } = await node.shows(sidecar, pod, 'stale', { state: 'applied' });
    assert.match(notes.join(), new RegExp(`say 7:999, but the live device is ${volumes.stale.device}`));
  });

  it('limits links and hostPaths on the disks that they lead to, and starts beside a plain folder', async () => {
    const { lab } = node;
    // In the lab's own /run, a tmpfs, so that a link that is not followed leads to no disk.
    const top = mkdtempSync('/run/disks-');
    const disks = {};
    for (const name of ['linked', 'host']) {
      disks[name] = await lab.disk({ size: '64Mi' });
      mkdirSync(join(top, name));
      symlinkSync(name, join(top, `to-${name}`));
      await lab.run(['mount', disks[name].path, join(top, name)]);
    }
    try {
      const inline = (attributes) => node.volume('inlineVolume', { fs: 'tmpfs', attributes });
      const volumes = {
        linked: await inline({ link: join(top, 'to-linked') }),
        remote: await inline({ link: top }),
        plain: await inline({ publish: 'folder' }),
        host: { hostPath: { path: join(top, 'to-host') } },
      };
      const sidecar = await node.startSidecar();
      const annotations = { ...io({ 'write-bps': '3Mi' }), ...io({ 'write-bps': '2Mi' }, 'host') };
      const pod = await node.start({ annotations, volumes });

      await node.holds(pod, { [disks.linked.device]: writeLimit(3), [disks.host.device]: writeLimit(2) });
      assert.ok((await directWrite(lab, pod, '/mnt/host/file', 4)) < 2 * 1.25);
      const { escapes } = await node.shows(sidecar, pod, 'host', { state: 'applied' });
      assert.ok(!escapes.some(({ reason }) => reason === 'AppliedLate'));
      await eventually(async () => {
        const said = (await lab.events(pod)).map(({ reason, message }) => `${reason} ${message}`).join('\n');
        assert.match(said, /^IoLimitUnsupported .*"remote": tmpfs has no block device/m);
        assert.match(said, /^IoLimitUnsupported .*"plain": its driver has published a plain folder/m);
        assert.doesNotMatch(said, /starts without|^Failed /m);
      }, node.patience);
      await lab.delete(pod);
    } finally {
      for (const [name, disk] of Object.entries(disks)) {
        await lab.run(['umount', '--lazy', join(top, name)]);
        disk.release();
      }
    }
  });

  // The lab has no iSCSI or FC target, so the folders and binds are made here, as kubelet's plugins make them.
  it("finds raw iSCSI and FC devices by kubelet's binds, without the node's /dev", async () => {
    const { lab } = node;
    const root = mkdtempSync(join(lab.scratch, 'kubelet-'));
    const iscsi = (lun) => ({ iscsi: { targetPortal: 'target.test', iqn: 'iqn.2026-01.test:a', lun } });
    const cases = [
      [iscsi(0), 'iface-default/target.test:3260-iqn.2026-01.test:a-lun-0'],
      [iscsi(1), 'iface-default/target.test:3260-iqn.2026-01.test:a-lun-1'],
      [{ fc: { targetWWNs: ['50a', '50b'], lun: 2 } }, '50a-50b-lun-2'],
      [{ fc: { wwids: ['3600a'] } }, '3600a'],
    ];
    const kubelet = new KubeletVolumes(root, '/proc');
    const made = [];
    try {
      for (const [n, [spec, folder]] of cases.entries()) {
        const [plugin] = Object.keys(spec);
        const link = join(root, `pods/uid/volumeDevices/kubernetes.io~${plugin}/pv-${n}`);
        const bind = join(root, `plugins/kubernetes.io/${plugin}/volumeDevices/${folder}/uid`);
        for (const path of [link, bind]) mkdirSync(dirname(path), { recursive: true });
        symlinkSync('/dev/disk/by-path/not-in-this-pod', link);
        writeFileSync(bind, '');
        const disk = await lab.disk({ size: '1Mi', block: true });
        await lab.run(['mount', '--bind', disk.path, bind]);
        made.push({
          disk,
          bind,
          pv: persistentVolumeSchema.parse({ metadata: { uid: '', name: `pv-${n}` }, spec }),
        });
      }
      for (const { disk, pv } of made)
        assert.equal(await kubelet.deviceOf('uid', pv.name, pv.mapFolder), disk.device);
    } finally {
      kubelet.close();
      for (const { disk, bind } of made) {
        await lab.run(['umount', bind]);
        disk.release();
      }
    }
  });

  it('limits init, ephemeral and restarted containers', async () => {
    const { lab } = node;
    const data = await node.volume('csiVolume');
    const limited = { [data.device]: writeLimit(5) };
    await node.startSidecar(['--resync-seconds', '3600']);
    const pod = await node.create({
      annotations: io({ 'write-bps': '5Mi' }),
      volumes: { data },
      initContainers: [{ script: 'until [ -e /tmp/go ]; do sleep 0.1; done' }],
      script: 'trap "exit 0" TERM; until [ -e /tmp/crash ]; do sleep 0.1; done; exit 1',
    });

    await node.holds(pod, limited, 'init-0');
    await lab.exec(pod, 'init-0', ['touch', '/tmp/go']).catch(() => 'the container may end before the reply');
    await lab.waitRunning(pod);
    await node.holds(pod, limited);

    const debug = { name: 'debug', image: BUSYBOX_IMAGE, imagePullPolicy: 'Never' };
    const path = `/api/v1/namespaces/${node.namespace}/pods/${pod.metadata.name}/ephemeralcontainers`;
    await lab.api('PATCH', path, { spec: { ephemeralContainers: [debug] } });
    const shared = () =>
      eventually(async () => {
        const now = await lab.get(pod);
        const cgroups = new Set(['main', 'debug'].map((name) => throttledCgroup(now, name)));
        const shares = [...cgroups].map((dir) => readThrottles(dir)[data.device]['write-bps'] / MI);
        const sum = shares.reduce((a, b) => a + b);
        // An idle container's share is raised to the floor of 1Mi.
        assert.ok(Math.max(...shares) <= 5 && sum >= 4.5 && sum < 6, `the shares are ${shares}`);
      }, node.patience);
    await shared();

    await lab
      .exec(pod, 'main', ['touch', '/tmp/crash'])
      .catch(() => 'the container may end before the reply');
    await eventually(async () => {
      const [{ restartCount, state }] = (await lab.get(pod)).status.containerStatuses;
      assert.ok(restartCount === 1 && state.running);
    }, lab.patience);
    await shared();
    await node.said(pod, 'IoLimitApplied');
  });

  it('lets the stricter limit win on a shared device, and works on past volumes that have none', async () => {
    const { lab } = node;
    const disk = await lab.disk({ size: '64Mi' });
    const volumes = {
      data: await node.volume('csiVolume', { disk }),
      logs: await node.volume('csiVolume', { disk }),
      remote: await node.volume('inlineVolume', { fs: 'tmpfs' }),
    };
    const annotations = { ...io({ 'write-bps': '20Mi' }), ...io({ 'write-bps': '5Mi' }, 'logs') };
    const sidecar = await node.startSidecar();
    const pod = await node.start({ annotations, volumes });

    await node.holds(pod, { [disk.device]: writeLimit(5) });
    const { notes } = await node.shows(sidecar, pod, 'data', { state: 'applied' });
    assert.match(notes.join(), /the stricter write-bps of "logs" wins: 5Mi/);
    await node.shows(sidecar, pod, 'remote', { state: 'unsupported', reason: 'NoBlockDevice' });

    const mount = join(lab.kubeletRoot, 'pods', pod.metadata.uid, 'volumes/kubernetes.io~csi/remote/mount');
    const mend = await hangMount(lab, mount);
    try {
      assert.equal((await lab.machine.attempt(['timeout', '-s', 'KILL', '1', 'stat', mount])).stdout, '');
      await sidecar.restart();
      await lab.annotate(pod, io({ 'write-bps': '7Mi' }, 'logs'));
      await node.holds(pod, { [disk.device]: writeLimit(7) });
      const { message } = await node.shows(sidecar, pod, 'remote', { state: 'unsupported' });
      assert.match(message, /^fuse has no block device/);
    } finally {
      await mend();
      disk.release();
    }
  });

  it('shares a node between two sidecars, each on its own driver', async () => {
    const other = 'other.csi.lab.test';
    const volumes = {
      ours: await node.volume('csiVolume'),
      theirs: await node.volume('csiVolume', { driver: other }),
    };
    const pod = await node.start({ annotations: io({ 'write-bps': '5Mi' }), volumes });

    const first = await node.startSidecar(['--driver', CSI_DRIVER]);
    await node.holds(pod, { [volumes.ours.device]: writeLimit(5) });
    await node.startSidecar(['--driver', other], { stateDir: first.stateDir });
    await node.holds(pod, { [volumes.ours.device]: writeLimit(5), [volumes.theirs.device]: writeLimit(5) });
    const { stdout } = await node.lab.ration(['status', '--state-dir', first.stateDir]);
    assert.equal(stdout.match(/^== blkio-\S+: ready$/gm).length, 2);

    await first.stop();
    await node.lab.annotate(pod, io({ 'write-bps': null }));
    await node.holds(pod, { [volumes.ours.device]: writeLimit(5) });
  });
});

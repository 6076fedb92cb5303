import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { eventually } from '../eventually.ts';
import { CSI_DRIVER } from '../lab/lab.ts';
import { samples, sampleValue } from '../samples.ts';
import { directWrite } from './direct-write.ts';
import { io, MI, useStorageNode } from './storage-node.ts';
import { cgroupVersion, readThrottles, throttledCgroup, writeThrottle } from './throttles.ts';

describe("ration blkio's limits on a real node", () => {
  const node = useStorageNode();

  it('applies, shows, changes and lifts the four limits of a running pod', async () => {
    const { lab } = node;
    const data = await node.volume('csiVolume');
    const sidecar = await node.startSidecar();
    const asked = { 'read-bps': '20 MB/s', 'write-bps': '4Mi', 'read-iops': '2k', 'write-iops': '1_000' };
    const pod = await node.start({ name: 'db', annotations: io(asked), volumes: { data } });
    const held = { 'read-bps': 20e6, 'write-bps': 4 * MI, 'read-iops': 2000, 'write-iops': 1000 };
    await node.holds(pod, { [data.device]: held });

    // Only a ceiling: a slow machine cannot fail this, and a rule that limits nothing cannot pass it.
    assert.ok((await directWrite(lab, pod, '/mnt/data/file', 8)) < 4 * 1.25);
    const page = await sidecar.metrics();
    const series = { pod: 'db', volume: 'data', device: data.device, direction: 'write' };
    assert.equal(sampleValue(page, 'ration_blkio_limit_bytes_per_second', series), 4 * MI);
    assert.equal(sampleValue(page, 'ration_blkio_limit_operations_per_second', series), 1000);
    assert.equal(Math.round(sampleValue(page, 'ration_blkio_bytes_total', series) / MI), 8);
    assert.ok(sampleValue(page, 'ration_blkio_operations_total', series) >= 32);
    assert.equal(samples(page, 'ration_blkio_limit_state', { pod: 'db', state: 'applied' }).length, 4);

    const directOnly = samples(page, 'ration_blkio_limit_state', { pod: 'db', reason: 'DirectIoOnly' });
    assert.equal(directOnly.length, cgroupVersion() === 1 ? 2 : 0);

    const { stdout } = await lab.ration(['status', '--state-dir', sidecar.stateDir]);
    assert.match(stdout, new RegExp(`/db +data +${data.device} +write-bps +4Mi +4Mi +applied +.*write-bps`));
    assert.match(stdout, new RegExp(`/db +/sys/fs/cgroup/.*pod${pod.metadata.uid}`));
    assert.equal(/does not limit buffered writes/.test(stdout), cgroupVersion() === 1);

    await lab.annotate(pod, io({ 'write-bps': '8Mi', 'read-bps': 'max', 'read-iops': null }));
    await node.holds(pod, { [data.device]: { 'write-bps': 8 * MI, 'write-iops': 1000 } });
    await lab.annotate(pod, io({ 'write-bps': null, 'write-iops': '0' }));
    await node.holds(pod, {});
    const [first] = await node.said(pod, 'IoLimitApplied', 'IoLimitApplied', 'IoLimitLifted');
    assert.equal(/only direct IO is limited/.test(first), cgroupVersion() === 1);

    await lab.delete(pod);
    await eventually(async () => assert.doesNotMatch(await sidecar.metrics(), /pod="db"/));
  });

  it('follows the class, a resize, the claim and the pod, within the ceiling and the floor', async () => {
    const { lab } = node;
    const storageClass = await lab.storageClass({ annotations: io({ 'write-bps-per-gib': '64Mi' }) });
    const data = await node.volume('csiVolume', { storageClass });
    await node.startSidecar();
    const pod = await node.start({ volumes: { data } });
    const after = async (change, mib) => {
      await change;
      await node.holds(pod, { [data.device]: { 'write-bps': mib * MI } });
    };
    const carina = (prefix, mib) => ({ [`${prefix}/blkio.throttle.write_bps_device`]: String(mib * MI) });

    await after('nothing', 4);
    // What a CSI resizer does once the volume has grown.
    const size = { storage: '128Mi' };
    await lab.patch(data.claim, { spec: { resources: { requests: size } } });
    await lab.patch(data.pv, { spec: { capacity: size } });
    const claim = `/api/v1/namespaces/${node.namespace}/persistentvolumeclaims/${data.claim.metadata.name}`;
    await after(lab.api('PATCH', `${claim}/status`, { status: { capacity: size } }), 8);

    await after(lab.annotate(storageClass, io({ 'write-bps': '9Mi' })), 9);
    await after(lab.annotate(data.claim, io({ 'write-bps': '10Mi' })), 10);
    await after(lab.annotate(pod, carina('kubernetes.customized', 11)), 11);
    await after(lab.annotate(pod, carina('carina.storage.io', 12)), 12);
    await after(lab.annotate(pod, io({ 'write-bps': '13Mi' })), 13);
    await after(lab.annotate(pod, io({ 'write-bps': '14Mi' }, 'data')), 14);
    await after(lab.annotate(storageClass, io({ 'max-write-bps': '6Mi' })), 6);
    await after(lab.annotate(pod, io({ 'write-bps': '1Ki' }, 'data')), 1);
    await after(lab.annotate(pod, io({ 'write-bps': 'max' }, 'data')), 6);
  });

  it('takes values from parameters, the Namespace and a VolumeAttributesClass, and names each', async () => {
    const { lab } = node;
    const name = `${node.namespace}`;
    const ofKind = (kind, fields) =>
      lab.create({ apiVersion: 'storage.k8s.io/v1', kind, metadata: { name }, ...fields });
    const parameters = (value) => io({ 'write-bps': value });
    const storageClass = await ofKind('StorageClass', {
      provisioner: CSI_DRIVER,
      parameters: parameters('2Mi'),
    });
    const gold = await ofKind('VolumeAttributesClass', {
      driverName: CSI_DRIVER,
      parameters: parameters('4Mi'),
    });
    const namespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name } };
    const data = await node.volume('csiVolume', { storageClass });
    await node.startSidecar();
    const pod = await node.start({ volumes: { data } });
    const said = (text) =>
      eventually(async () => {
        const messages = (await lab.events(pod)).map(({ message }) => message);
        assert.ok(
          messages.some((each) => each.includes(text)),
          messages.join('\n'),
        );
      }, node.patience);
    const after = async (change, mib, source) => {
      await change;
      await node.holds(pod, { [data.device]: { 'write-bps': mib * MI } });
      await said(`write-bps ${mib}Mi (${source}`);
    };

    await after('nothing', 2, `StorageClass ${name} parameter kube-ration.io/write-bps`);
    await after(lab.annotate(namespace, io({ 'write-bps': '3Mi' })), 3, `Namespace ${name}`);
    const choice = { spec: { volumeAttributesClassName: name } };
    await after(lab.patch(data.claim, choice), 4, `VolumeAttributesClass ${name} parameter`);
    await after(lab.annotate(gold, io({ 'write-bps': '9Mi' })), 9, `VolumeAttributesClass ${name} kube-`);
    await after(
      lab.annotate(namespace, io({ 'max-write-bps': '5Mi' })),
      5,
      `Namespace ${name} kube-ration.io/max-`,
    );
    await lab.annotate(namespace, io({ 'max-write-bps': '50Mb' }));
    await said('max-write-bps: "50Mb": it may mean bits');
    await node.holds(pod, { [data.device]: { 'write-bps': 5 * MI } });
  });

  it('starts a pod whose reservation cannot hold, with a Warning that names the key and the cause', async () => {
    const { lab } = node;
    const storageClass = await lab.storageClass({ annotations: io({ 'max-reserved-read-iops': '100' }) });
    const data = await node.volume('csiVolume', { storageClass });
    await node.startSidecar();
    const pod = await node.start({ annotations: io({ 'reserved-read-iops': '50' }), volumes: { data } });
    const cause = cgroupVersion() === 1 ? 'this node has cgroup v1' : '(is not known|has no io.cost.qos)';
    await eventually(async () => {
      const warnings = (await lab.events(pod)).filter(({ type }) => type === 'Warning');
      assert.match(warnings.map(({ message }) => message).join('\n'), RegExp(`reserved-read-iops.*${cause}`));
    }, node.patience);
  });

  it('holds through bad values, drift, its own restarts and an absent API server', async () => {
    const { lab } = node;
    const data = await node.volume('csiVolume');
    const sidecar = await node.startSidecar(['--resync-seconds', '1']);
    const annotations = io({ 'write-bps': '5Mi', 'read-bps': '6Mi' });
    const pod = await node.start({ annotations, volumes: { data } });
    const cgroup = throttledCgroup(pod);
    const held = { 'write-bps': 5 * MI, 'read-bps': 6 * MI };
    await node.holds(pod, { [data.device]: held });

    await lab.annotate(pod, io({ 'write-bps': '10Mbps' }));
    const [, warning] = await node.said(pod, 'IoLimitApplied', 'IoLimitInvalid');
    assert.match(warning, /kube-ration.io\/write-bps.*"10Mbps"/);
    await sidecar.restart('SIGKILL');
    writeThrottle(cgroup, data.device, 'write-iops', 777);
    writeThrottle(cgroup, data.device, 'write-bps', 99 * MI);
    await node.holds(pod, { [data.device]: { ...held, 'write-iops': 777 } });

    assert.equal(await sidecar.stop(), 0);
    await lab.annotate(pod, io({ 'read-bps': null }));
    await node.holds(pod, { [data.device]: { ...held, 'write-iops': 777 } });
    await sidecar.restart();
    const left = { [data.device]: { 'write-bps': 5 * MI, 'write-iops': 777 } };
    await node.holds(pod, left);

    await lab.apiServer.stop('SIGKILL');
    try {
      await eventually(async () => assert.equal((await fetch(`${sidecar.url}/readyz`)).status, 503));
      writeThrottle(cgroup, data.device, 'write-bps', 99 * MI);
      await node.holds(pod, left);
    } finally {
      await lab.apiServer.start();
    }
    await lab.annotate(pod, io({ 'write-bps': '10MiB/s' }));
    await node.holds(pod, { [data.device]: { 'write-bps': 10 * MI, 'write-iops': 777 } });
  });

  it('holds a limit among 1,280 missing claims, and lifts it though its state is lost', async () => {
    const { lab } = node;
    const data = await node.volume('csiVolume');
    const sidecar = await node.startSidecar();
    const annotations = io({ 'write-bps': '5Mi' });
    const manifest = lab.pod({ namespace: node.namespace, annotations, volumes: { data } });
    const missing = (_, n) => ({ name: `v${n}`, persistentVolumeClaim: { claimName: `missing-${n}` } });
    manifest.spec.volumes.unshift(...Array.from({ length: 1280 }, missing));
    manifest.spec.nodeName = lab.nodeName;
    const pod = await lab.waitRunning(await lab.create(manifest));
    const limited = { [data.device]: { 'write-bps': 5 * MI } };
    await node.holds(pod, limited);

    await sidecar.stop();
    rmSync(sidecar.stateDir, { recursive: true });
    const lifted = await lab.ration([
      ...['lift', '--agent', 'blkio', '--state-dir', sidecar.stateDir, '--node-name', lab.nodeName],
      ...['--kubeconfig', await lab.accounts.kubeconfig('blkio')],
    ]);
    assert.equal(lifted.status, 0, lifted.stderr);
    assert.deepEqual(readThrottles(throttledCgroup(pod)), {});
    await sidecar.restart();
    await node.holds(pod, limited);
  });

  it("lifts a terminating pod's limits only where the flag asks", async () => {
    const data = await node.volume('csiVolume');
    const limited = { [data.device]: { 'write-bps': 5 * MI } };
    const sidecar = await node.startSidecar();
    const pod = await node.start({
      annotations: io({ 'write-bps': '5Mi' }),
      volumes: { data },
      script: 'until [ -e /tmp/done ]; do sleep 0.1; done',
    });
    await node.holds(pod, limited);

    const path = `/api/v1/namespaces/${node.namespace}/pods/${pod.metadata.name}`;
    await node.lab.api('DELETE', path, { gracePeriodSeconds: 120 });
    await node.lab.annotate(pod, io({ 'write-bps': '6Mi' }));
    await node.holds(pod, { [data.device]: { 'write-bps': 6 * MI } });
    await sidecar.stop();
    await node.startSidecar(['--lift-terminating'], { stateDir: sidecar.stateDir });
    await node.holds(pod, {});
    await node.lab.exec(pod, 'main', ['touch', '/tmp/done']).catch(() => 'it may end before the reply');
  });
});

import assert from 'node:assert/strict';
import { gpu, MIB } from '../device-plugin/gpu-pod.ts';
import { Probe } from '../device-plugin/native/probe.ts';
import { eventually } from '../eventually.ts';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { Lab } from '../lab/lab.ts';
import { INSTALL_NAMESPACE } from '../lab/manifests.ts';
import { directWrite } from '../node/direct-write.ts';
import { samples } from '../samples.ts';
import { Vm } from '../vm/vm.ts';
import { allowedCpus, containerOf, nodeFacts, writeLimits } from './facts.ts';
import { installDriver, installManifests } from './install.ts';
import { currentRow, report } from './run-row.ts';

const CAP_MIB = 2048;
const AGENTS = ['gpu', 'blkio'];

// One install: each test goes on from the one before, and the first failure ends the row.
describe('the shipped manifests on the node of a row', () => {
  const row = currentRow();
  const lab = row.vm ? Vm.current() : Lab.current();
  let namespace, programs, plain, share, whole, volume, writer, pinned;

  const until = (check) => eventually(check, lab.patience);
  const installedPods = async () =>
    (await lab.api('GET', `/api/v1/namespaces/${INSTALL_NAMESPACE}/pods`)).items.map((pod) => ({
      apiVersion: 'v1',
      kind: 'Pod',
      ...pod,
    }));
  const restartsOf = async (pod) => (await lab.get(pod)).status.containerStatuses[0].restartCount;
  const gpusOf = async (pod) => (await lab.exec(pod, 'main', ['ls', '/dev'])).match(/^nvidia\d+$/gm);
  const startCudaPod = (limits) =>
    lab.startPod({
      namespace,
      image: DEBIAN_IMAGE.tag,
      limits,
      volumes: { programs: { hostPath: { path: programs } } },
    });

  /** With no variables, so that only the container's files can lead the probe to libcuda. */
  async function withProbe({ metadata }, use) {
    const exec = ['kubectl', 'exec', '-i', '-n', namespace.name, metadata.name, '--'];
    const probe = new Probe([...exec, 'env', '-i', '/mnt/programs/probe', 'link']);
    try {
      await use(probe);
    } finally {
      await probe.close();
    }
  }

  async function expectCapped(pod) {
    // The linker hook writes this.
    assert.match(
      await lab.exec(pod, 'main', ['ldconfig', '-p']),
      /libcuda.so.1 .*=> \/usr\/lib\/kube-ration\//,
    );
    await withProbe(pod, async (probe) => {
      await probe.do('retain', 'take plain 600');
      await probe.isRefused(`take plain ${CAP_MIB - 600}`);
    });
  }

  async function expectLimited() {
    assert.deepEqual(await writeLimits(lab, writer), { [volume.device]: MIB });
    const rate = await directWrite(lab, writer, '/mnt/data/file', 3);
    assert.ok(rate < 1.5, `it wrote ${rate} MiB a second`);
  }

  async function expectPinned() {
    const own = await allowedCpus(lab, pinned);
    assert.equal(own.length, 1);
    for (const pod of [plain, share]) assert.ok(!(await allowedCpus(lab, pod)).includes(own[0]));
  }

  before(async () => {
    namespace = await lab.namespace();
    [programs, plain] = await Promise.all([installDriver(lab, row), lab.startPod({ namespace })]);
  });
  afterEach(async function () {
    if (this.currentTest.state !== 'failed') return;
    report({ failed: this.currentTest.title });
    console.error(await lab.kubectl(['get', 'pods', '--all-namespaces']));
    console.error(
      await lab.kubectl([
        'get',
        'events',
        '--all-namespaces',
        '--field-selector=type=Warning,reason!=MissingClusterDNS',
      ]),
    );
    for (const pod of await installedPods()) console.error(await lab.logs(pod).catch(String));
  });

  it('is the node that the row describes', async () => {
    const facts = await nodeFacts(lab, plain);
    report({ facts });
    for (const key of ['kubernetes', 'runtime', 'ociRuntime'])
      assert.match(facts[key], RegExp(`^${row[key].replaceAll('.', '\\.')}(\\.\\d+)*$`));
    for (const key of ['cgroups', 'noexec', 'kubeletRoot']) assert.deepEqual(facts[key], row[key]);
  });

  it('installs, and passes doctor', async () => {
    await installManifests(lab, row);
    for (const agent of AGENTS) {
      const exec = ['exec', '-n', INSTALL_NAMESPACE, `daemonset/kube-ration-${agent}`, '--'];
      await lab.kubectl([...exec, 'ration', 'doctor', '--agent', agent]).catch(({ stdout, stderr }) => {
        assert.fail(stdout + stderr);
      });
    }
  });

  it('caps a share', async () => {
    share = await startCudaPod(gpu(30, CAP_MIB / 256));
    await expectCapped(share);
  });

  it('gives a whole GPU, which is not that of the share', async () => {
    whole = await startCudaPod(gpu(100));
    assert.deepEqual([await gpusOf(share), await gpusOf(whole)].sort(), [['nvidia0'], ['nvidia1']]);
    await withProbe(whole, (probe) => probe.do('retain', 'take plain 70000'));
  });

  it('limits a volume', async () => {
    volume = await lab.csiVolume({ namespace, size: '64Mi' });
    const annotations = { 'kube-ration.io/write-bps': '1Mi' };
    writer = await lab.startPod({ namespace, volumes: { data: volume }, annotations });
    await expectLimited();
  });

  it('pins a container, and keeps the others off its CPU', async () => {
    const annotations = { 'kube-ration.io/cpus': '1' };
    pinned = await lab.startPod({ namespace, annotations, limits: { ...gpu(10, 4), cpu: '1' } });
    await expectPinned();
  });

  it('keeps all that through restarts of the runtime, kubelet, the agents and the containers', async () => {
    const tenants = [share, whole, writer, pinned];
    const gpus = await Promise.all([share, whole].map(gpusOf));
    await lab.containerd.restart();
    await lab.kubelet.restart();
    // kubelet fails a new GPU pod until the agent has registered again, and listed its devices.
    await until(async () => {
      const page = await lab.kubectl(['get', '--raw', `/api/v1/nodes/${lab.nodeName}/proxy/metrics`]);
      assert.equal(samples(page, 'kubelet_device_plugin_registration_total').length, 2);
    });
    await lab.startPod({ namespace });
    // This one runs only once kubelet has admitted the others again, and can reach the agent.
    await lab.delete(await startCudaPod(gpu(10, 4)));
    for (const pod of await installedPods()) assert.equal(await restartsOf(pod), 0, pod.metadata.name);

    const agents = `app.kubernetes.io/component in (${AGENTS})`;
    await lab.kubectl(['delete', 'pods', '-n', INSTALL_NAMESPACE, '--selector', agents]);
    // A DaemonSet's status may still count the old pod.
    await until(async () => {
      const ready = (await installedPods()).filter(({ status }) => status.containerStatuses?.[0].ready);
      const parts = ready.map(({ metadata }) => metadata.labels['app.kubernetes.io/component']);
      for (const agent of AGENTS) assert.ok(parts.includes(agent), `no ${agent} agent is ready`);
    });
    assert.deepEqual(await Promise.all(tenants.map(restartsOf)), [0, 0, 0, 0]);

    for (const pod of tenants)
      await lab.run(['sh', '-c', 'kill "$0"', `${(await containerOf(lab, pod)).pid}`]);
    for (const pod of tenants) {
      await until(async () => assert.equal(await restartsOf(pod), 1));
      await lab.waitRunning(pod);
    }
    assert.deepEqual(await Promise.all([share, whole].map(gpusOf)), gpus);
    await expectCapped(share);
    await expectLimited();
    await expectPinned();
    for (const pod of await installedPods()) assert.equal(await restartsOf(pod), 0, pod.metadata.name);
  });
});

import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { blocksOf } from '../docs/manual.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { RATION_IMAGE } from '../images/ration.ts';
import { serveApiToPods } from '../lab/api-service.ts';
import { run, systemPath } from '../lab/command.ts';
import { helmProgram, helmSettings } from '../lab/helm.ts';
import { BUSYBOX_IMAGE } from '../lab/images.ts';
import { Lab } from '../lab/lab.ts';
import { KUBECTL_RATION } from '../lab/layout.ts';
import { INSTALL_NAMESPACE, MANIFESTS } from '../lab/manifests.ts';
import { removeInstall } from './installed-objects.ts';
import { MI } from './storage-node.ts';
import { readThrottles, throttledCgroup } from './throttles.ts';

/** The lab has the image and the plugin, whose builds the matrix and test:package try. `--watch` never ends. */
const NOT_RUN = /^(docker|npm) |--watch/;

// Each test goes on from the one before. Those of dra.md and of the chart's values are in their own files.
describe("the manual's opening examples, as a new user runs them", () => {
  let lab, dir, env, namespace, stopServingApi;
  const volumes = [];
  const done = new Set();

  const until = (check) => eventually(check, { ...lab.patience, intervalMs: 1000 });
  const shell = (line) => run(['sh', '-ec', line], { cwd: dir, env });
  const podNamed = (name) => lab.api('GET', `/api/v1/namespaces/${namespace}/pods/${name}`);
  const writeBpsOf = async (name, { device }) =>
    readThrottles(throttledCgroup(await podNamed(name), 'main'))[device]?.['write-bps'];

  /** Runs a block's commands, and gives their output. An install that an earlier page has made is not made again. */
  async function follow(block, names = {}) {
    const values = { 'REGISTRY/': '', NODE: lab.nodeName, ...names };
    let output = '';
    for (const line of block.trim().split('\n')) {
      if (NOT_RUN.test(line) || (done.has(line) && /^helm|label/.test(line))) continue;
      done.add(line);
      output += await shell(line.replace(/REGISTRY\/|\b(NODE|POD|AGENT)\b/g, (name) => values[name]));
    }
    return output;
  }

  async function apply(page, pod) {
    const [manifest] = blocksOf(`docs/${page}.md`, 'yaml');
    writeFileSync(join(dir, 'pod.yaml'), manifest.replaceAll('image: busybox', `image: ${BUSYBOX_IMAGE}`));
    await shell(`kubectl apply -f pod.yaml && kubectl wait --for=condition=Ready --timeout=150s pod/${pod}`);
  }

  /** A PV that no claim has yet, as a default class would provide. */
  async function unclaimedVolume() {
    volumes.push(await lab.ephemeralVolume({ namespace }));
    return volumes.at(-1);
  }

  before(async () => {
    lab = Lab.current();
    dir = mkdtempSync(join(lab.scratch, 'manual-'));
    symlinkSync(MANIFESTS, join(dir, 'manifests'));
    symlinkSync(KUBECTL_RATION, join(dir, 'kubectl-ration'));
    symlinkSync(await helmProgram(4), join(dir, 'helm'));
    const buildDriver = async () => addFakeCuda(await buildFakeDriver('/run/nvidia/driver', '2x80Gi'));
    await Promise.all([removeInstall(lab), RATION_IMAGE.load(lab), buildDriver()]);
    stopServingApi = await serveApiToPods(lab);
    namespace = await lab.namespace();
    const config = JSON.parse(readFileSync(lab.kubeconfig, 'utf8'));
    config.contexts[0].context.namespace = namespace.name;
    writeFileSync(join(dir, 'kubeconfig'), JSON.stringify(config));
    env = { ...helmSettings(dir), KUBECONFIG: join(dir, 'kubeconfig'), PATH: dir + delimiter + systemPath() };
  });
  after(async () => {
    await lab.kubectl(['delete', 'pods', '--all', '--grace-period=1', '-n', namespace.name]);
    await namespace.delete();
    for (const volume of volumes) await volume.release();
    await lab.kubectl(['delete', 'mutatingadmissionpolicies,mutatingadmissionpolicybindings', '--all']);
    await removeInstall(lab);
    await lab.kubectl(['label', 'node', lab.nodeName, 'kube-ration.io/gpu-']);
    await stopServingApi?.();
    await lab.run(['sh', '-c', 'rm -rf /run/nvidia /var/lib/kube-ration /var/run/cdi/kube-ration*']);
  });

  it('lead from a Helm install to a share, a limit, top and why', async () => {
    const [install, ask, change] = blocksOf('docs/getting-started.md', 'sh');
    assert.ok(blocksOf('README.md', 'sh').includes(install));
    await follow(install);
    const volume = await unclaimedVolume();
    await apply('getting-started', 'hello');
    await until(async () => assert.equal(await writeBpsOf('hello', volume), 10 * MI));
    await until(async () => {
      const answers = await follow(ask);
      assert.match(answers, /^lab +\d +Ready +1 +30% /m);
      assert.match(answers, /^hello +OK +30% .* 4Gi /m);
      assert.match(answers, /write-bps.*10Mi/);
    });
    await follow(change);
    await until(async () => assert.equal(await writeBpsOf('hello', volume), 20 * MI));
  });

  it('check the node after an install', async () => {
    assert.match(await follow(blocksOf('docs/install.md', 'sh')[0]), /^driver +ok /m);
  });

  it('give a pod a share', async () => {
    await apply('gpus', 'gpu-share');
    await until(async () => assert.match(await shell('kubectl logs gpu-share'), /^30% of GPU-/));
  });

  it('limit a volume', async () => {
    const volume = await unclaimedVolume();
    await apply('disks', 'writer');
    await until(async () => assert.equal(await writeBpsOf('writer', volume), 10 * MI));
  });

  it('show the cluster', async () => {
    await until(async () => {
      const output = await follow(blocksOf('docs/operations.md', 'sh')[0]);
      for (const pattern of [/ gpu-share +OK /, /^lab +loop\d+ /m, /LARGEST-FREE/])
        assert.match(output, pattern);
    });
  });

  it("ask a pod's agent", async () => {
    const [AGENT] = /(?<=pod\/)kube-ration-gpu-\w+/.exec(
      await shell(`kubectl get pods -o name -n ${INSTALL_NAMESPACE}`),
    );
    const output = await follow(blocksOf('docs/troubleshooting.md', 'sh')[0], { POD: 'gpu-share', AGENT });
    assert.match(output, new RegExp(`${namespace}/gpu-share`));
  });

  it("pin a pod's CPUs, and run a pod that was written for HAMi", async () => {
    await shell('kubectl delete pod hello gpu-share writer --grace-period=1');
    await shell(
      `helm upgrade kube-ration manifests/chart -n ${INSTALL_NAMESPACE} --reuse-values --wait ` +
        '--set components.exclusiveCpus=true,components.translate=true,monitor.replicas=0',
    );
    await apply('cpus', 'pinned');
    await until(async () =>
      assert.match(await shell('kubectl exec pinned -- cat /proc/1/status'), /^Cpus_allowed_list:\s+\d+$/m),
    );
    await apply('migrating', 'from-hami');
    const limits = await shell('kubectl exec from-hami -- cat /etc/kube-ration/limits');
    assert.ok(limits.includes(`memory-bytes ${4096 * MI}\n`), limits);
    // The uninstall gives every container its CPUs back.
    await shell(`helm uninstall kube-ration -n ${INSTALL_NAMESPACE}`);
  });
});

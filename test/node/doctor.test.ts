import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { Lab } from '../lab/lab.ts';
import { restartContainerd, withoutCdi } from './containerd-settings.ts';

describe('ration doctor on a real node', () => {
  let lab, namespace, driver;

  /** Its exit status, and the findings that are not `ok`, by check. */
  async function doctor(...args) {
    const flags = ['--node-name', lab.nodeName, '--kubeconfig', lab.kubeconfig, '--driver-root', driver.root];
    const { status, stdout } = await lab.ration(['doctor', '-o', 'json', ...flags, ...args]);
    const amiss = JSON.parse(stdout).checks.filter((finding) => finding.status !== 'ok');
    return { status, amiss: Object.fromEntries(amiss.map((finding) => [finding.check, finding])) };
  }

  before(async () => {
    lab = Lab.current();
    driver = await buildFakeDriver(join(lab.scratch, 'doctor-driver'), '1x16Gi');
    await addFakeCuda(driver);
    namespace = await lab.namespace();
    await lab.startPod({ namespace });
  });
  after(() => namespace?.delete());

  it('passes every check', async () => {
    assert.deepEqual(await doctor(), { status: 0, amiss: {} });
  });

  it('names the rights that a service account lacks, and is content once it has just those', async () => {
    const account = `${namespace}:default`;
    const config = JSON.parse(readFileSync(lab.kubeconfig, 'utf8'));
    config.users[0].user.token = (
      await lab.kubectl(['create', 'token', 'default', '-n', namespace.name])
    ).trim();
    const kubeconfig = join(lab.scratch, 'doctor-kubeconfig');
    writeFileSync(kubeconfig, JSON.stringify(config));
    const asAccount = () => doctor('--agent', 'gpu', '--kubeconfig', kubeconfig);

    const { status, amiss } = await asAccount();
    assert.equal(status, 1);
    assert.match(amiss['api-rights'].detail, /may not list pods, watch pods, create events$/);

    for (const [verbs, resource] of [
      ['list,watch', 'pods'],
      ['create', 'events'],
    ]) {
      const role = `${namespace}-${resource}`;
      await lab.kubectl(['create', 'clusterrole', role, `--verb=${verbs}`, `--resource=${resource}`]);
      await lab.kubectl([
        'create',
        'clusterrolebinding',
        role,
        `--clusterrole=${role}`,
        `--serviceaccount=${account}`,
      ]);
    }
    await eventually(async () => assert.equal((await asAccount()).status, 0), lab.patience);
  });

  it("warns of NVIDIA's runtime under any handler's name, and of its RuntimeClass", async () => {
    const runtimes = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes';
    const handler = `[${runtimes}.gpu]\nruntime_type = "io.containerd.runc.v2"\noptions = { BinaryName = "/usr/bin/nvidia-container-runtime" }\n`;
    const runtimeClass = { apiVersion: 'node.k8s.io/v1', kind: 'RuntimeClass', handler: 'gpu' };
    const input = JSON.stringify({ ...runtimeClass, metadata: { name: 'doctor-fast' } });
    await lab.kubectl(['create', '-f', '-'], { input });
    try {
      await restartContainerd(lab, (settings) => settings.replace(`[${runtimes}.`, `${handler}$&`));
      await eventually(async () => {
        const { status, amiss } = await doctor();
        assert.deepEqual([status, Object.keys(amiss)], [0, ['nvidia-runtime']]);
        assert.match(amiss['nvidia-runtime'].detail, /the handler "gpu", the RuntimeClass "doctor-fast"/);
      }, lab.patience);
    } finally {
      await lab.kubectl(['delete', 'runtimeclass', 'doctor-fast']);
      await restartContainerd(lab);
    }
  });

  it("finds CDI and NRI off, and NVIDIA's runtime as the default, in containerd's real settings", async () => {
    const cri = 'plugins."io.containerd.grpc.v1.cri".containerd';
    const nvidia = `[${cri}]\ndefault_runtime_name = "nvidia"\n[${cri}.runtimes.nvidia]\nruntime_type = "io.containerd.runc.v2"\n`;
    try {
      await restartContainerd(lab, (settings) =>
        withoutCdi(settings).replace('disable = false', 'disable = true').replace(`[${cri}.`, `${nvidia}$&`),
      );
      await eventually(async () => {
        const { status, amiss } = await doctor();
        const statuses = Object.values(amiss).map((finding) => `${finding.check} ${finding.status}`);
        assert.deepEqual([status, statuses], [1, ['cdi failed', 'nri warning', 'default-runtime failed']]);
      }, lab.patience);
    } finally {
      await restartContainerd(lab);
    }
  });
});

// Writes stored/ by running the release on a fake node. README.md has the command.
import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { buildProbe, Probe } from '../device-plugin/native/probe.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { writeTree } from '../scratch.ts';
import { FakeNode, gpu, GPUS, soon } from './fake-node.ts';
import { CHECKOUT } from './program.ts';
import { isProgram, ROOT, STORED } from './stored-node.ts';

const WRITE_BPS = 'kube-ration.io/write-bps';
assert.ok(process.env.RATION_CHECKOUT, 'set RATION_CHECKOUT to a built copy of the release');
const node = await FakeNode.open();
const { api, kubelet } = node;

/** Runs a CUDA process under the release's stand-in, built to find the container's files in its working folder. */
async function runCuda({ mounts }, driver, libcuda) {
  const dir = join(node.dir, 'container');
  const { buildStandIns } = await import(join(CHECKOUT, 'dist/device-plugin/native/build.js'));
  await buildStandIns(dir, {
    sources: join(CHECKOUT, 'device-plugin/native'),
    ccFlags: ['-DSHARE_FOLDER="."'],
  });
  symlinkSync(libcuda, join(dir, 'libcuda.real.so'));
  symlinkSync(driver.nvml, join(dir, 'libnvidia-ml.real.so'));
  const hostPathOf = (path) => mounts.find(({ containerPath }) => containerPath === path)?.hostPath;
  for (const name of ['limits', 'ledger', 'page', 'neighbours'])
    symlinkSync(
      hostPathOf(`/etc/kube-ration/${name}`) ?? join(hostPathOf('/etc/kube-ration'), name),
      join(dir, name),
    );
  await buildProbe(join(dir, 'probe'), libcuda, []);
  const probe = new Probe([join(dir, 'probe'), 'link'], { cwd: dir, env: { LD_LIBRARY_PATH: dir } });
  node.defer(() => probe.kill());
  await probe.do('retain', 'take plain 100', 'work null 20 1');
}

/** No pod is on the GPU or the CPUs that it would get if it were placed afresh. */
async function runGpuPods() {
  const driver = await buildFakeDriver(node.driverRoot, GPUS);
  const libcuda = await addFakeCuda(driver);
  const agent = await node.start('gpu', ['--cpu-policy', 'exclusive', '--sample-seconds', '1']);
  async function start(name, limits, index, annotations) {
    const pod = await node.admit(name, limits, {
      'kube-ration.io/gpu-uuid': driver.gpus[index].uuid,
      ...annotations,
    });
    const container = await kubelet.start(pod);
    return { pod: api.annotate(pod, { 'kube-ration.io/gpu-uuid': null }), container, record: node.run(pod) };
  }
  const first = await start('first', gpu(10, 4), 0, { 'kube-ration.io/cpus': '2' });
  await start('pinned', gpu(20, 4), 0, { 'kube-ration.io/cpus': '2' });
  const share = await start('share', gpu(30, 8), 1, { 'kube-ration.io/gpu-core-limit': '80' });
  await start('whole', gpu(100), 3);
  await runCuda(share.container, driver, libcuda);
  first.record.state = 'exited';
  kubelet.remove(api.get(first.pod));
  api.remove(first.pod);
  await node.admit('waiting', gpu(200));
  driver.raiseXid(2, 79);
  await soon(() => {
    const { summary, zones } = api.get({ kind: 'NodeReport', metadata: { name: 'node' } }).status;
    const pins = zones.flatMap(({ allocations }) => allocations);
    assert.deepEqual([summary.pods, summary.waitingPods, summary.healthyGpus, pins.length], [3, 1, 3, 1]);
  });
  return agent;
}

/** Each limit but the last is then known only from the state file, as its annotation has gone bad. */
async function runVolumePods() {
  const agent = await node.start('blkio');
  const pods = {};
  for (const [name, where, value] of [
    ['by-pod', 'onPod', 2_000_000],
    ['by-class', 'onClass', 3_000_000],
    ['by-claim', 'onClaim', 4_000_000],
    ['steady', 'onPod', 5_000_000],
  ]) {
    pods[name] = node.addVolumePod(name, { [where]: { [WRITE_BPS]: String(value) } });
    await node.holds(pods[name], `7:1 wbps=${value}`);
  }
  const claim = { kind: 'PersistentVolumeClaim', metadata: { name: 'by-claim', namespace: 'shop' } };
  for (const object of [pods['by-pod'], { kind: 'StorageClass', metadata: { name: 'by-class' } }, claim])
    api.annotate(object, { [WRITE_BPS]: 'bad' });
  await soon(async () =>
    assert.equal((await agent.status()).pods.filter(({ problems }) => problems.length).length, 3),
  );
  api.remove(pods['by-claim']);
  await soon(() => assert.match(readFileSync(join(node.stateDir, 'blkio.state'), 'utf8'), /"claims":\[\{/));
  return agent;
}

async function listObjects() {
  const { KubeClient } = await import('kube-ration/kube');
  const client = new KubeClient({ kubeconfig: api.kubeconfig });
  const resources = ['nodes', 'storageclasses', 'persistentvolumes', 'persistentvolumeclaims', 'pods'];
  const lists = await Promise.all(resources.map((resource) => client.request('GET', `/api/v1/${resource}`)));
  client.close();
  return lists.flatMap(({ items }) => items);
}

try {
  const agents = [await runGpuPods(), await runVolumePods()];
  const json = (value) => `${JSON.stringify(value, undefined, 2)}\n`;
  const files = {
    'objects.json': json(await listObjects()),
    'node-report.json': json(api.get({ kind: 'NodeReport', metadata: { name: 'node' } })),
    'printed/status.json': await node.ration('status', '-o', 'json'),
    'printed/cluster.json': await node.ration('status', '--cluster', '-o', 'json'),
    'printed/cpu-state.json': await node.ration(
      'cpu-state',
      join(node.stateDir, 'gpu/cpus.json'),
      '-o',
      'json',
    ),
    'layout.txt': '',
  };
  for (const agent of agents) await agent.stop();
  for (const name of ['limits-file.c', 'limits-file.h'])
    files[`stand-in/${name}`] = readFileSync(join(CHECKOUT, 'device-plugin/native', name));
  const below = (top) => [
    top,
    ...readdirSync(join(node.dir, top), { recursive: true }).map((path) => join(top, path)),
  ];
  for (const path of [
    ...below('state'),
    ...below('cdi'),
    'kubelet/device-plugins/kubelet_internal_checkpoint',
  ].sort()) {
    const stats = statSync(join(node.dir, path));
    files['layout.txt'] += `${(stats.mode & 0o777).toString(8)} ${path}${stats.isDirectory() ? '/' : ''}\n`;
    if (stats.isFile() && stats.size > 0 && !isProgram(path))
      files[`node/${path}`] = readFileSync(join(node.dir, path));
  }
  for (const [path, content] of Object.entries(files))
    if (path.endsWith('.json')) files[path] = String(content).replaceAll(node.dir, ROOT);
  rmSync(STORED, { recursive: true, force: true });
  mkdirSync(STORED);
  writeTree(STORED, files);
} finally {
  await node.close();
}

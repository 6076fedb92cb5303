import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { examine } from '../../dist/cli/doctor/examination.js';
import { encodeCheckpoint } from '../../shared/checkpoint/checkpoint-format.ts';
import { IDLE_STATUS } from '../../device-plugin/model/status.ts';
import { agentService } from '../fakes/agent-service.ts';
import { useFakeDriver } from '../device-plugin/driver-copy.ts';
import { attempt } from '../lab/command.ts';
import { useScratch, writeTree } from '../scratch.ts';
import { NodeTree } from '../fakes/node-tree.ts';
import { Runtime } from '../fakes/runtime.ts';
import { RATION } from '../lab/layout.ts';

const pod = { metadata: { uid: '94a97cbb-1a6c-4b5d-986b-ac7d504a5c2a', name: 'db-0', namespace: 'shop' } };

const stored = (kind, version, data = {}) => encodeCheckpoint({ kind, version }, data);
const EXCLUSIVE = stored('cpu-pins', 1, { policy: 'exclusive', defaultCpus: '0-1', pins: [] });

describe('ration doctor', () => {
  const scratch = useScratch();
  const installDriver = useFakeDriver('2x16Gi');
  let dir, tree, runtime, driver, cluster, plugins, servers, options;

  async function listen(server, ...address) {
    await once(server.listen(...address), 'listening');
    scratch.defer(() => server.close());
    return server;
  }
  const listenAt = (path) =>
    listen(
      createServer((socket) => socket.destroy()),
      path,
    );

  /** As much of an API server as the doctor asks: access reviews, and one node. */
  async function serveApi(request, response) {
    const reply = (code, body) => response.writeHead(code).end(JSON.stringify(body));
    if (request.method === 'POST') {
      const { verb, resource } = (await json(request)).spec.resourceAttributes;
      return reply(201, { status: { allowed: !cluster.denied.includes(`${verb} ${resource}`) } });
    }
    if (request.url.includes('/runtimeclasses'))
      return reply(200, { metadata: { resourceVersion: '1' }, items: cluster.classes });
    if (cluster.denied.includes('get nodes')) return reply(403, {});
    const { allocatable, kubeletVersion } = cluster;
    return reply(request.url === '/api/v1/nodes/node' ? 200 : 404, {
      status: { allocatable, nodeInfo: { kubeletVersion } },
    });
  }

  beforeEach(async () => {
    dir = scratch.dir();
    tree = new NodeTree(dir);
    plugins = join(tree.kubeletRoot, 'device-plugins');
    mkdirSync(plugins);
    driver = installDriver(join(dir, 'driver'));
    writeTree(driver.root, { [`usr/lib64/libcuda.so.${driver.version}`]: '' });
    runtime = await Runtime.listen(join(dir, 'cri.sock'));
    scratch.defer(() => runtime.stop());
    runtime.config = {
      enableCDI: true,
      cdiSpecDirs: [join(dir, 'cdi')],
      containerd: { defaultRuntimeName: 'runc' },
    };
    tree.container(runtime, pod, 'main', [4242]);
    cluster = {
      denied: [],
      classes: [{ metadata: { name: 'gvisor' }, handler: 'runsc' }],
      kubeletVersion: 'v1.34.3',
      allocatable: { 'nvidia.com/gpu': '0', 'amd.com/gpu': '1' },
    };
    servers = {
      kubelet: await listenAt(join(plugins, 'kubelet.sock')),
      nri: await listenAt(join(dir, 'nri.sock')),
      api: await listen(createHttpServer(serveApi), 0, '127.0.0.1'),
    };
    const server = `http://127.0.0.1:${servers.api.address().port}`;
    const kubeconfig = {
      clusters: [{ name: 'test', cluster: { server, 'insecure-skip-tls-verify': true } }],
      contexts: [{ name: 'test', context: { cluster: 'test' } }],
      'current-context': 'test',
    };
    writeTree(dir, { kubeconfig: JSON.stringify(kubeconfig) });
    options = {
      nodeName: 'node',
      kubeconfig: join(dir, 'kubeconfig'),
      kubeletRoot: tree.kubeletRoot,
      criEndpoint: runtime.endpoint,
      nriSocket: join(dir, 'nri.sock'),
      stateDir: join(dir, 'state'),
      cdiDir: join(dir, 'cdi'),
      driverRoot: driver.root,
    };
  });

  /** Each finding that is not `ok`, as one line, by check. */
  async function complaints() {
    const findings = await examine({ ...options, hostRoot: dir, procRoot: tree.procRoot });
    const lines = findings
      .filter(({ status }) => status !== 'ok')
      .map(({ check, status, detail, fix }) => [check, `${status}: ${detail}${fix ? ` => ${fix}` : ''}`]);
    return Object.fromEntries(lines);
  }

  it('finds nothing amiss on a sound node, and makes no folder', async () => {
    await listenAt(join(plugins, 'ration-gpu-core.sock'));
    writeFileSync(join(plugins, 'nvidia-gpu.sock'), '');
    assert.deepEqual(await complaints(), {});
    assert.deepEqual([options.stateDir, options.cdiDir].filter(existsSync), []);
  });

  it('gives each answer about the node with its evidence', async () => {
    const findings = await examine({ ...options, hostRoot: dir, procRoot: tree.procRoot });
    const detail = (name) => findings.find(({ check }) => check === name).detail;
    assert.match(detail('runtime'), /cri\.sock: --cri-endpoint names it$/);
    assert.equal(detail('cgroup-driver'), "cgroupfs: the runtime's path for shop/db-0 is spelt so");
    assert.equal(
      detail('pod-cgroup'),
      `shop/db-0 has ${tree.ioDir(tree.podCgroup(pod))}: the runtime says so`,
    );
    assert.equal(detail('kubelet-root'), `${tree.kubeletRoot}: --kubelet-root names it`);
    assert.match(detail('kubelet-socket'), /kubelet listens there, below --kubelet-root$/);
    assert.match(detail('driver'), /2 usable GPUs: \S/);
  });

  it('is content with a GPU that reports no memory, once its size is configured', async () => {
    driver.setFault('unsized 1');
    options.integratedGpuMemory = 2 ** 30;
    assert.deepEqual(await complaints(), {});
  });

  const unasked = /^skipped: the \S+ check failed$/;
  for (const [what, cause, expected] of [
    [
      'no cgroups',
      () => tree.unmount(tree.trees[0].path),
      {
        cgroups: /^failed: .* => mount the node's \/sys\/fs\/cgroup/,
        'io-controller': unasked,
        'cgroup-driver': unasked,
        'pod-cgroup': unasked,
        pids: unasked,
      },
    ],
    [
      'no io controller',
      () => writeTree(tree.trees[0].path, { 'cgroup.controllers': 'pids memory' }),
      { 'io-controller': /^failed: .* => .*CONFIG_BLK_DEV_THROTTLING/, 'pod-cgroup': unasked },
    ],
    [
      'a pid namespace of its own',
      () => rmSync(join(tree.procRoot, '4242'), { recursive: true }),
      { pids: /^failed: .*shop\/db-0.* => .*hostPID: true/ },
    ],
    [
      'no container',
      () => runtime.containers.clear(),
      { 'pod-cgroup': /^skipped: no pod is running/, pids: /^skipped: no container is running/ },
    ],
    [
      'pods without cgroups of their own',
      () => {
        runtime.containers.clear();
        const container = runtime.add({ metadata: { ...pod.metadata, uid: 'flat' } }, 'main');
        tree.process(77, (container.cgroupsPath = `/k8s.io/${container.id}`));
      },
      { 'pod-cgroup': /^warning: found no cgroup for pod flat.* => .*cgroupsPerQOS/ },
    ],
    [
      'no runtime',
      () => runtime.stop(),
      {
        runtime: /^failed: .*cri\.sock.* => .*--cri-endpoint/,
        'pod-cgroup': unasked,
        pids: unasked,
        cdi: unasked,
        nri: unasked,
        'default-runtime': unasked,
        'nvidia-runtime': unasked,
        'cdi-variables': unasked,
      },
    ],
    ['CDI off', () => (runtime.config.enableCDI = false), { cdi: /^failed: .* => .*enable_cdi = true/ }],
    [
      'another CDI folder',
      () => (runtime.config.cdiSpecDirs = ['/etc/cdi']),
      { cdi: /^failed: .*from \/etc\/cdi.* => .*--cdi-dir/ },
    ],
    [
      'a file for a CDI folder',
      () => writeFileSync(options.cdiDir, ''),
      { 'cdi-folder': /^failed: .*not a folder => .*--cdi-dir/ },
    ],
    [
      'a runtime that tells nothing',
      () => (runtime.name = 'docker'),
      { cdi: /^warning: docker does not say/, 'default-runtime': /^skipped/ },
    ],
    ['NRI off', () => servers.nri.close(), { nri: /^warning: .* => set disable = false/ }],
    [
      "NVIDIA's runtime as the default",
      () => (runtime.config.containerd.defaultRuntimeName = 'nvidia'),
      { 'default-runtime': /^failed: .* => set default_runtime_name = "runc"/ },
    ],
    [
      "NVIDIA's runtime under runc's name",
      () =>
        (runtime.config.containerd.runtimes = {
          runc: { options: { BinaryName: '/usr/bin/nvidia-container-runtime' } },
        }),
      { 'default-runtime': /^failed: "runc" is NVIDIA's/ },
    ],
    [
      "NVIDIA's runtime as a handler of any name, with its RuntimeClass",
      () => {
        runtime.config.containerd.runtimes = {
          gpu: { options: { BinaryName: '/opt/nvidia-container-runtime.cdi' } },
        };
        runtime.handlers = ['', 'runc', 'nvidia-legacy'];
        cluster.classes.push({ metadata: { name: 'fast' }, handler: 'gpu' });
      },
      {
        'nvidia-runtime':
          /^warning: through the handler "nvidia-legacy", the handler "gpu", the RuntimeClass "fast", an ordinary/,
      },
    ],
    [
      'a handler that is named after NVIDIA and runs a wrapper',
      () => (runtime.config.containerd.runtimes = { nvidia: { options: { BinaryName: '/opt/gpu-runc' } } }),
      { 'nvidia-runtime': /^warning: through the handler "nvidia", .* => .*restricted-runtimes/ },
    ],
    [
      "NVIDIA's OCI hook under CRI-O, which only the node's own root shows",
      () => {
        Object.assign(runtime, {
          name: 'cri-o',
          version: '1.33.3',
          config: { crio: { DefaultRuntime: 'crun', HooksDir: ['/hooks'] } },
        });
        writeTree(join(tree.procRoot, '1/root/hooks'), {
          'a.json': '{"hook":{"path":"/bin/nvidia-container-runtime-hook"}}',
          'b.json': '{}',
        });
      },
      {
        'nvidia-runtime':
          /^warning: through the OCI hook \/hooks\/a\.json, an ordinary.* => remove that hook/,
      },
    ],
    ...['1.30.14', '1.31.10', '1.31.11', '1.32.6', '1.32.7', '1.33.2', '1.34.0'].map((version) => [
      `what CRI-O ${version} does to a spec's variables`,
      () => Object.assign(runtime, { name: 'cri-o', version, config: { crio: { DefaultRuntime: 'crun' } } }),
      ['1.31.11', '1.32.7', '1.34.0'].includes(version)
        ? {}
        : { 'cdi-variables': /^warning: .*NVIDIA_VISIBLE_DEVICES.* => upgrade/ },
    ]),
    [
      'a kubelet that lists device IDs in the status',
      () => (cluster.kubeletVersion = 'v1.36.3+k3s1'),
      { 'pod-status': /^warning: .* => .*ResourceHealthStatus off/ },
    ],
    [
      'no kubelet',
      () => servers.kubelet.close(),
      {
        'kubelet-socket': /^failed: .* => start kubelet/,
        'kubelet-checkpoint': unasked,
        'rival-plugin': unasked,
      },
    ],
    [
      "no folder of kubelet's pods",
      () => rmSync(join(tree.kubeletRoot, 'pods'), { recursive: true }),
      {
        'kubelet-root': /^warning: .*cannot be seen from here/,
        'kubelet-pods': /^failed: .* => .*--kubelet-root/,
      },
    ],
    [
      "kubelet's static CPU policy beside ours",
      () => {
        options.cpuPolicy = 'exclusive';
        writeTree(tree.kubeletRoot, { cpu_manager_state: '{"policyName":"static"}' });
      },
      { 'kubelet-cpus': /^failed: .*policy is static.* => set kubelet's cpuManagerPolicy to none/ },
    ],
    [
      'an unknown checkpoint',
      () => writeTree(plugins, { kubelet_internal_checkpoint: '{}' }),
      { 'kubelet-checkpoint': /^failed: .*unknown shape.* => upgrade kube-ration/ },
    ],
    [
      "a rival's socket",
      () => listenAt(join(plugins, 'vcore.sock')),
      { 'rival-plugin': /^failed: another plugin listens at vcore\.sock.* => .*DaemonSet/ },
    ],
    [
      "a rival's resource",
      () => (cluster.allocatable['nvidia.com/gpu'] = '2'),
      { 'rival-plugin': /^failed: another plugin offers 2 nvidia\.com\/gpu/ },
    ],
    [
      'no driver',
      () => delete options.driverRoot,
      { driver: /^failed: there is no libnvidia-ml.* => install the NVIDIA driver/, 'gpu-sharing': unasked },
    ],
    [
      'a driver that does not load',
      () => writeFileSync(driver.nvml, ''),
      { driver: /^failed: cannot use .* => make `nvidia-smi` work/, 'gpu-sharing': unasked },
    ],
    [
      'no nvidia-uvm',
      () => rmSync(join(driver.root, 'dev/nvidia-uvm')),
      { driver: /^failed: .*nvidia-modprobe -u/, 'gpu-sharing': unasked },
    ],
    [
      'compute modes that bar sharing',
      () => driver.setSettings('mode 0 3', 'mode 1 2'),
      {
        'gpu-sharing':
          /^warning: GPU 0 is only given whole.*; GPU 1 takes no new pod.* => run `nvidia-smi --compute-mode=DEFAULT` on the node$/,
      },
    ],
    [
      'a GPU that reports no memory',
      () => driver.setFault('unsized 1'),
      { 'gpu-sharing': /^warning: GPU 1 .*no memory size => set --integrated-gpu-memory/ },
    ],
    [
      'no libcuda',
      () => rmSync(join(driver.root, `usr/lib64/libcuda.so.${driver.version}`)),
      { driver: /^warning: .*2 usable GPUs, but no libcuda/ },
    ],
    [
      'a --hook-dir that is noexec on the host',
      () => {
        options.hookDir = '/opt/hooks';
        writeTree(tree.procRoot, { '1/mountinfo': '99 1 0:99 / /opt rw,noexec - tmpfs none rw\n' });
      },
      { 'linker-hook': /^warning: .*from \/opt\/hooks.*has \/opt with noexec => set --hook-dir/ },
    ],
    [
      'an agent that has found no folder for the linker hook',
      () => writeTree(options.stateDir, { 'gpu/hook-error': 'from /run: EPERM' }),
      { 'linker-hook': /^warning: the agent cannot run it.*from \/run: EPERM => set --hook-dir/ },
    ],
    [
      'a linker hook that has failed',
      () => writeTree(options.stateDir, { 'gpu/limits/token/linker-error': 'it is cut short\n' }),
      { 'linker-hook': /^warning: it failed for 1 of 1 containers: it is cut short/ },
    ],
    [
      'state files that the agents would refuse',
      () =>
        writeTree(options.stateDir, {
          'gpu/placements.json': stored('gpu-placements', 99),
          'gpu/cpus.json': EXCLUSIVE,
          'blkio-a.io.state': 'garbage',
          'blkio.state': stored('blkio', 99),
        }),
      {
        'gpu-state':
          /^failed: .*placements.json has format version 99.*cpus.json was saved under .* => Run the newer release.*`ration lift`/,
        'blkio-state':
          /^failed: .*blkio.state has format version 99.*blkio-a.io.state is corrupt.* => Run the newer/,
      },
    ],
    [
      'state files that the GPU agent would rebuild',
      () =>
        writeTree(options.stateDir, {
          'gpu/placements.json': '{',
          'gpu/health.json': stored('gpu-health', 99),
        }),
      { 'gpu-state': /^warning: .*placements.json is corrupt.*health.json has format version 99.* => / },
    ],
    [
      'a CPU policy that only the running agent was given',
      async () => {
        writeTree(options.stateDir, { 'gpu/cpus.json': EXCLUSIVE });
        const agent = await agentService('gpu', options.stateDir);
        scratch.defer(() => agent.stop());
        await agent.serveStatus(() => ({
          ...IDLE_STATUS,
          cpus: { ...IDLE_STATUS.cpus, policy: 'exclusive' },
        }));
      },
      { 'gpu-state': /^warning: the agent runs with --cpu-policy exclusive/ },
    ],
    [
      'a wrong node name',
      () => (options.nodeName = 'other'),
      { node: /^failed: .*no node "other" => set --node-name/, 'pod-status': unasked },
    ],
    [
      'an old kubelet',
      () => (cluster.kubeletVersion = 'v1.28.9-gke.1'),
      { node: /^failed: .* => upgrade to Kubernetes 1\.29/, 'pod-status': unasked },
    ],
    [
      'missing rights',
      () => (cluster.denied = ['get nodes', 'watch pods', 'list storageclasses']),
      {
        node: /^skipped/,
        'pod-status': /^skipped/,
        'api-rights': /^failed: .*may not watch pods, list storageclasses\.storage\.k8s\.io => .*ClusterRole/,
      },
    ],
    [
      'an older ClusterRole',
      () => (cluster.denied = ['watch namespaces']),
      { 'api-rights': /^warning: .*may not watch namespaces, so IO settings there go unread/ },
    ],
    [
      'no API server',
      () => servers.api.close(),
      {
        node: /^failed: .*ECONNREFUSED.* => set --kubeconfig/,
        'pod-status': unasked,
        'api-rights': /^failed: .*ECONNREFUSED/,
      },
    ],
    [
      'a broken kubeconfig',
      () => writeFileSync(options.kubeconfig, '{'),
      { node: /^failed: .*kubeconfig/, 'pod-status': unasked, 'api-rights': /^failed: .*kubeconfig/ },
    ],
  ]) {
    it(`reports ${what}, and nothing else`, async () => {
      await cause();
      const found = await complaints();
      assert.deepEqual(Object.keys(found), Object.keys(expected), JSON.stringify(found));
      for (const [check, pattern] of Object.entries(expected)) assert.match(found[check], pattern);
    });
  }

  it('says where the linker hook goes if the state folder is noexec on the host, though not in the pod', async () => {
    writeTree(tree.procRoot, {
      '1/mountinfo': `99 1 0:99 / ${options.stateDir} rw,noexec - tmpfs none rw\n`,
    });
    const findings = await examine({ ...options, hostRoot: dir, procRoot: tree.procRoot });
    const { status, detail } = findings.find(({ check }) => check === 'linker-hook');
    assert.equal(status, 'ok');
    assert.match(detail, /runs from \S*run\/kube-ration\/hooks: .*1\/mountinfo has .* with noexec/);
  });

  it("only warns the sidecar of a runtime's socket that is missing", async () => {
    await runtime.stop();
    options.agent = 'blkio';
    const { runtime: finding, ...rest } = await complaints();
    assert.match(finding, /^warning: .*IO limits work without it.* => .*--cri-endpoint/);
    assert.deepEqual(Object.keys(rest), ['pod-cgroup', 'nri']);
    for (const line of Object.values(rest)) assert.match(line, unasked);
  });

  it('holds against a node only what the chosen agent needs', async () => {
    rmSync(driver.root, { recursive: true });
    cluster.denied = ['get persistentvolumes'];
    options.agent = 'gpu';
    assert.deepEqual(Object.keys(await complaints()), ['driver', 'gpu-sharing']);
    options.agent = 'blkio';
    assert.deepEqual(Object.keys(await complaints()), ['api-rights']);
  });

  it('prints tables or JSON, and exits with 1 on a failure', async () => {
    runtime.containers.clear();
    runtime.config.enableCDI = false;
    const flags = Object.entries(options).map(
      ([name, value]) => `--${name.replace(/[A-Z]/g, (c) => `-${c.toLowerCase()}`)}=${value}`,
    );
    const doctor = (...args) => attempt([process.execPath, RATION, 'doctor', ...flags, ...args]);

    const tables = await doctor();
    assert.equal(tables.status, 1);
    assert.match(
      tables.stdout,
      /^CHECK +STATUS +DETAIL\n[^]*^cdi +failed +containerd[^]*^CHECK +FIX\n[^]*^cdi +use containerd/m,
    );
    assert.match(tables.stderr, /^ration: \d+ of \d+ checks failed: .*cdi/);

    const { status, stdout } = await doctor('-o', 'json');
    const { ok, checks } = JSON.parse(stdout);
    assert.deepEqual([status, ok], [1, false]);
    assert.deepEqual(Object.keys(checks.find(({ check }) => check === 'cdi')), [
      'check',
      'status',
      'detail',
      'fix',
    ]);
    assert.equal((await doctor('--agent', 'cpu')).status, 2);
  });
});

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { Lab } from '../lab/lab.ts';
import { build, INSTALL_NAMESPACE, MANIFESTS, overlay } from '../lab/manifests.ts';
import { csiWorkload } from './csi-workloads.ts';

/** What OpenShift's admission would hold against a pod under this SCC. */
function objections(scc, spec) {
  const volumes = [...(spec.volumes ?? []), { projected: "the account's token" }];
  const { fsGroup } = spec.securityContext ?? {};
  const ofPod = {
    fsGroup:
      fsGroup &&
      scc.fsGroup.type !== 'RunAsAny' &&
      !scc.fsGroup.ranges?.some(({ min, max }) => min <= fsGroup && fsGroup <= max),
    ...Object.fromEntries(
      ['PID', 'IPC', 'Network'].map((what) => [
        `host${what}`,
        spec[`host${what}`] && !scc[`allowHost${what}`],
      ]),
    ),
    volumes: volumes.some((volume) =>
      Object.keys(volume).some((key) => key !== 'name' && !scc.volumes.includes(key)),
    ),
    hostPath: volumes.some(({ hostPath }) => hostPath) && !scc.allowHostDirVolumePlugin,
  };
  const ofContainers = spec.containers.map(({ ports = [], securityContext: own }) => ({
    privileged: own.privileged && !(scc.allowPrivilegedContainer && scc.allowPrivilegeEscalation),
    escalation: own.allowPrivilegeEscalation && !scc.allowPrivilegeEscalation,
    capabilities: own.capabilities?.add?.some((each) => !scc.allowedCapabilities.includes(each)),
    hostPort: ports.some(({ hostPort }) => hostPort) && !scc.allowHostPorts,
    writableRoot: scc.readOnlyRootFilesystem && own.readOnlyRootFilesystem === false,
    user:
      scc.runAsUser.type !== 'RunAsAny' &&
      (own.runAsUser ?? spec.securityContext?.runAsUser) !== scc.runAsUser.uid,
    seLinux: own.seLinuxOptions && scc.seLinuxContext.type !== 'RunAsAny',
    seccomp:
      own.seccompProfile &&
      !(own.seccompProfile.type === 'RuntimeDefault' && scc.seccompProfiles?.includes('runtime/default')),
  }));
  return [ofPod, ...ofContainers].flatMap((found) => Object.keys(found).filter((key) => found[key]));
}

describe('the components for other platforms and drivers', () => {
  let lab, namespace;
  const created = [];
  const create = async (object) => (created.push(await lab.create(object)), created.at(-1));
  const until = (check) => eventually(check, lab.patience);
  const inOurNamespace = (object) => ({
    ...object,
    metadata: { ...object.metadata, namespace: namespace.name },
  });

  before(async () => {
    lab = Lab.current();
    await lab.accounts.kubeconfig('gpu');
    namespace = await lab.namespace();
  });
  afterEach(async () => {
    for (const object of created.splice(0).reverse()) await lab.delete(object);
  });
  after(() => namespace?.delete());

  it('take the GPU agent off a node while the GPU Operator has paused its clients, and bring it back', async () => {
    const LABEL = 'nvidia.com/gpu.deploy.client';
    const objects = await build(overlay({ components: ['gpu-operator'] }));
    const pausable = objects.filter(({ spec }) => spec?.template?.spec.nodeSelector[LABEL]);
    assert.deepEqual(
      pausable.map(({ metadata }) => metadata.name),
      ['kube-ration-gpu'],
    );
    // The selector is what is tested, so the pod only idles.
    const { template } = pausable[0].spec;
    template.spec = { ...lab.pod().spec, nodeSelector: template.spec.nodeSelector };
    await create(inOurNamespace(pausable[0]));
    const label = (...changes) => lab.kubectl(['label', '--overwrite', 'node', lab.nodeName, ...changes]);
    const pods = async () => (await lab.api('GET', `/api/v1/namespaces/${namespace.name}/pods`)).items;
    try {
      for (const [value, count] of [
        ['true', 1],
        ['paused-for-driver-upgrade', 0],
        ['true', 1],
      ]) {
        await label('kube-ration.io/gpu=true', `${LABEL}=${value}`);
        await until(async () => assert.equal((await pods()).length, count));
      }
    } finally {
      await label('kube-ration.io/gpu-', `${LABEL}-`);
    }
  });

  it('let each workload use one SCC on OpenShift, which admits it, and a tenant none', async () => {
    const components = ['exclusive-cpus', 'driver-memory-limit', 'extender', 'gpu-operator', 'openshift'];
    const folders = [overlay({ components }), join(MANIFESTS, 'verify'), join(MANIFESTS, 'calibrate')];
    const objects = (await Promise.all(folders.map(build))).flat();
    const sccs = objects.filter(({ kind }) => kind === 'SecurityContextConstraints');
    for (const object of objects.filter(({ metadata }) => metadata.name.endsWith('-scc')))
      await create(object);
    async function usableBy(account) {
      const reviews = sccs.map(({ metadata: { name } }) => {
        const resource = { group: 'security.openshift.io', resource: 'securitycontextconstraints', name };
        const resourceAttributes = { ...resource, verb: 'use', namespace: INSTALL_NAMESPACE };
        const spec = { user: `system:serviceaccount:${account}`, resourceAttributes };
        return lab.api('POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec });
      });
      return (await Promise.all(reviews)).flatMap(({ status }, index) => (status.allowed ? sccs[index] : []));
    }

    const templates = objects.flatMap(({ spec }) => spec?.template ?? []);
    assert.equal(templates.length, 5);
    for (const { metadata, spec } of templates) {
      await until(async () => {
        const [scc, ...others] = await usableBy(
          `${INSTALL_NAMESPACE}:${spec.serviceAccountName ?? 'default'}`,
        );
        assert.deepEqual(
          [scc?.metadata.name, others],
          [spec.serviceAccountName ?? 'kube-ration-monitor', []],
        );
        assert.equal(
          metadata.annotations?.['openshift.io/required-scc'] ?? scc.metadata.name,
          scc.metadata.name,
        );
        assert.deepEqual(objections(scc, spec), []);
      });
    }
    assert.deepEqual(await usableBy(`${namespace.name}:default`), []);
    const named = (name) => sccs.find(({ metadata }) => metadata.name === `kube-ration-${name}`);
    const specOf = (name) => templates.find(({ spec }) => spec.containers[0].name === `ration-${name}`).spec;
    assert.deepEqual(objections(named('blkio'), specOf('gpu')), ['hostPID', 'privileged']);
    assert.deepEqual(objections(named('monitor'), specOf('blkio')), [
      'volumes',
      'hostPath',
      'user',
      'seLinux',
    ]);
  });

  it("put the sidecar last in a driver's pod, and make the driver's container the default", async () => {
    for (const [driver, container] of Object.entries({
      topolvm: 'topolvm-node',
      carina: 'csi-carina-node',
    })) {
      const objects = await build(
        overlay({ alone: true, objects: csiWorkload(driver), components: [driver, 'sidecar'] }),
      );
      const { metadata, spec } = objects.find(({ kind }) => kind === 'DaemonSet').spec.template;
      assert.deepEqual(
        [
          spec.containers.map(({ name }) => name),
          metadata.annotations['kubectl.kubernetes.io/default-container'],
        ],
        [['main', 'ration-blkio'], container],
      );
    }
  });

  it("leave carina's privileged container no cgroup to write to", async () => {
    const workload = csiWorkload('carina').at(-1);
    const { spec } = workload.spec.template;
    spec.volumes = [{ name: 'host-sys', hostPath: { path: '/sys/fs/cgroup' } }];
    const volumeMounts = [{ name: 'host-sys', mountPath: '/sys/fs/cgroup' }];
    Object.assign(spec.containers[0], { volumeMounts, securityContext: { privileged: true } });
    for (const components of [['carina', 'sidecar'], ['without-carina-limits']]) {
      const objects = await build(overlay({ alone: true, objects: [workload], components }));
      const { volumes, containers } = objects.find(({ kind }) => kind === 'DaemonSet').spec.template.spec;
      assert.deepEqual(
        volumes.filter(({ name }) => name === 'host-sys'),
        [{ name: 'host-sys', emptyDir: {} }],
      );
      assert.deepEqual(containers[0].volumeMounts, volumeMounts);
    }
    const pod = lab.pod({ namespace, containers: spec.containers });
    await create({
      ...pod,
      spec: { ...pod.spec, containers: spec.containers, volumes: [{ name: 'host-sys', emptyDir: {} }] },
    });
    assert.equal(await until(() => lab.exec(created.at(-1), 'main', ['ls', '-A', '/sys/fs/cgroup'])), '');
  });
});

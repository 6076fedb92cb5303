import { generateKeyPairSync, randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BUSYBOX_IMAGE } from './images.ts';
import { API_SERVER, CRI_ENDPOINT, POD_NETWORK } from './layout.ts';

const writeJson = (file, value) => writeFileSync(file, JSON.stringify(value, null, 2));

/** Writes the administrator's token, the key that signs service accounts, and the kubeconfig. */
export function writeCredentials(paths) {
  const token = randomBytes(16).toString('hex');
  writeFileSync(paths.token, token);
  writeFileSync(join(paths.config, 'tokens.csv'), `${token},admin,admin,system:masters\n`);
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  writeFileSync(join(paths.config, 'accounts.key'), privateKey.export({ type: 'sec1', format: 'pem' }));
  writeJson(paths.kubeconfig, {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'lab', cluster: { server: API_SERVER, 'certificate-authority': paths.certificate } }],
    users: [{ name: 'admin', user: { token } }],
    contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'admin' } }],
    'current-context': 'lab',
  });
}

/** Writes the settings of kubelet, containerd and the pod network. */
export function writeNodeConfiguration(paths, settings) {
  const {
    cgroupDriver,
    containerdRoot,
    cniPrograms,
    kubelet = {},
    nriTimeout = '2s',
    shimTimeout,
  } = settings;
  const timeouts = ['shim.load', 'task.state'].map(
    (name) => `"io.containerd.timeout.${name}" = "${shimTimeout}"\n`,
  );
  const binary = settings.ociRuntime ? `, BinaryName = "${settings.ociRuntime}"` : '';
  writeJson(join(paths.config, 'kubelet.json'), {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: CRI_ENDPOINT,
    cgroupDriver,
    // Nothing outside the lab can reach its network.
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: 'AlwaysAllow' },
    maxPods: 130,
    kubeAPIQPS: 500,
    kubeAPIBurst: 1000,
    eventRecordQPS: 500,
    eventBurst: 1000,
    // Take the host as it is.
    failCgroupV1: false,
    failSwapOn: false,
    evictionHard: { 'nodefs.available': '100Mi' },
    imageGCHighThresholdPercent: 100,
    oomScoreAdj: 0,
    maxOpenFiles: 4096,
    resolvConf: '',
    makeIPTablesUtilChains: false,
    volumePluginDir: '/var/lib/flexvolume',
    ...kubelet,
  });

  writeJson(join(paths.cni, 'lab.conflist'), {
    cniVersion: '1.0.0',
    name: 'lab',
    plugins: [
      { type: 'ptp', ipam: { type: 'host-local', subnet: POD_NETWORK, routes: [{ dst: '0.0.0.0/0' }] } },
    ],
  });

  writeFileSync(
    join(paths.config, 'containerd.toml'),
    `version = 2
root = "${containerdRoot}"

[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${BUSYBOX_IMAGE}"
enable_cdi = true
cdi_spec_dirs = ["/var/run/cdi"]
# Loading a profile would change the host, and lowering a score takes a capability that it may withhold.
disable_apparmor = true
restrict_oom_score_adj = true
cni = { bin_dir = "${cniPrograms}", conf_dir = "${paths.cni}" }

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = ${cgroupDriver === 'systemd'}${binary} }

[plugins."io.containerd.nri.v1.nri"]
disable = false
plugin_path = "/var/lib/nri/plugins"
plugin_request_timeout = "${nriTimeout}"
${shimTimeout ? `\n[timeouts]\n${timeouts.join('')}` : ''}`,
  );
}

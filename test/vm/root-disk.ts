import { cpSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { run } from '../lab/command.ts';
import { writeNodeConfiguration } from '../lab/configuration.ts';
import { containerdCommand, kubeletCommand } from '../lab/daemons.ts';
import { NODE_NAME, PROJECT_ROOT } from '../lab/layout.ts';
import { writeTree } from '../scratch.ts';
import { importImages } from './import-images.ts';
import { GUEST_ADDRESS, GUEST_SERVER_PORT, HOST_ADDRESS } from './network.ts';

const PROJECT_PARTS = ['package.json', 'dist', 'proto', 'test'];
const MASKED_UNITS = [
  // It would hide what is copied under /tmp.
  'tmp.mount',
  // Seconds of work at each boot, for nothing that a test uses.
  ...['ldconfig.service', 'systemd-journal-catalog-update.service', 'systemd-hwdb-update.service'],
  // udev reads each disk that was written, and makes its partitions vanish for a moment. devtmpfs is enough.
  ...['systemd-udevd.service', 'systemd-udevd-control.socket', 'systemd-udevd-kernel.socket'],
  'systemd-udev-trigger.service',
];

const quoted = (argv) => argv.map((word) => JSON.stringify(word)).join(' ');

function service(argv, settings = '') {
  return `[Unit]
After=dbus.service lab-network.service
[Service]
ExecStart=${quoted(argv)}
Environment=GOGC=${process.env.GOGC ?? ''}
${settings}
`;
}

function units(paths) {
  const guestServer = join(PROJECT_ROOT, 'test/vm/guest-server.js');
  return {
    'lab.target': `[Unit]
Requires=basic.target
Wants=dbus.service lab-network.service lab-server.service containerd.service
# systemd forgets how a stopped service ended, unless another unit names it.
Before=kubelet.service
`,
    'lab-network.service': `[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=modprobe --all virtio_net overlay
ExecStart=busybox ip address add ${GUEST_ADDRESS}/24 dev eth0
ExecStart=busybox ip link set eth0 up
ExecStart=busybox ip route add default via ${HOST_ADDRESS}
`,
    'lab-server.service': service(
      [process.execPath, guestServer, GUEST_ADDRESS, `${GUEST_SERVER_PORT}`],
      `Environment=${quoted([`KUBECONFIG=${paths.kubeconfig}`])}\nStandardOutput=journal+console`,
    ),
    'containerd.service': service(containerdCommand(paths), 'Delegate=yes\nKillMode=process'),
    'kubelet.service': service(kubeletCommand(paths, GUEST_ADDRESS)),
  };
}

/**
 * Makes this run's root disk at `file`: the cached system, with the project, Node and the lab's settings at
 * the paths that they have outside, so that one command line means the same on both sides.
 */
export async function makeRootDisk(file, image, paths, apiServerReady) {
  const root = join(paths.data, 'guest');
  mkdirSync(root);
  await run(['cp', '--sparse=always', join(image, 'root.img'), file]);
  await run(['mount', '-o', 'loop,nobarrier', file, root]);
  const copy = (...sources) => run(['cp', '-R', '--dereference', '--parents', ...sources, root]);

  await importImages(root, paths.images);
  await copy(process.execPath);
  for (const part of PROJECT_PARTS) {
    mkdirSync(join(root, PROJECT_ROOT), { recursive: true });
    await run(['cp', '-aH', join(PROJECT_ROOT, part), join(root, PROJECT_ROOT)]);
  }
  // The linters and other suites may be changing their caches.
  const modules = join(PROJECT_ROOT, 'node_modules');
  const packages = readdirSync(modules).filter((name) => name !== '.cache');
  mkdirSync(join(root, modules));
  await run(['cp', '-a', '-t', join(root, modules), ...packages], { cwd: modules });
  cpSync(join(paths.bin, 'kubelet'), join(root, 'usr/bin/kubelet'), { dereference: true });

  const unitFolder = join(root, 'etc/systemd/system');
  writeTree(unitFolder, units(paths));
  for (const unit of MASKED_UNITS) symlinkSync('/dev/null', join(unitFolder, unit));
  writeTree(root, { 'etc/hostname': `${NODE_NAME}\n` });

  writeNodeConfiguration(paths, {
    cgroupDriver: 'systemd',
    containerdRoot: '/var/lib/containerd',
    cniPrograms: '/usr/lib/cni',
    kubelet: { healthzBindAddress: GUEST_ADDRESS },
    // By default containerd drops a plugin that takes 2 s, as one may under emulation.
    nriTimeout: '20s',
    // As it starts, it kills any container whose shim takes 5 s to answer.
    shimTimeout: '60s',
  });
  // It makes its certificate as it starts.
  await apiServerReady;
  await copy(paths.config, paths.cni);
  await run(['umount', root]);
}

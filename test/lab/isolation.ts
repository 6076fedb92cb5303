import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CGROUP_ROOT, delegateControllers, isCgroupV2, v1Hierarchies } from './cgroups.ts';
import { run } from './command.ts';
import { KUBELET_ROOT, LAB_ADDRESS, NODE_NAME, PRIVATE_FOLDERS } from './layout.ts';

/** kubelet sets these for the whole machine, and will not start if it cannot. */
const KUBELET_SYSCTLS = [
  'vm/overcommit_memory',
  'vm/panic_on_oom',
  'kernel/panic',
  'kernel/panic_on_oops',
  'kernel/keys/root_maxkeys',
  'kernel/keys/root_maxbytes',
];

const mount = (...args) => run(['mount', '--no-mtab', ...args]);
const cover = (dir) => mount('-t', 'tmpfs', '-o', 'mode=755', 'tmpfs', dir);

async function mountCgroups() {
  const v2 = isCgroupV2();
  const hierarchies = v1Hierarchies();
  // Unmounted rather than covered, since programs find cgroups by reading mountinfo.
  await run(['umount', '--no-mtab', '--lazy', CGROUP_ROOT]);
  if (v2) {
    await mount('-t', 'cgroup2', 'cgroup2', CGROUP_ROOT);
    return delegateControllers();
  }
  await cover(CGROUP_ROOT);
  for (const { controllers } of hierarchies) {
    const list = controllers.join(',');
    const name = list.replace('name=', '');
    mkdirSync(join(CGROUP_ROOT, name));
    await mount(
      '-t',
      'cgroup',
      '-o',
      name === list ? list : `none,${list}`,
      'cgroup',
      join(CGROUP_ROOT, name),
    );
    if (controllers.length > 1) for (const one of controllers) symlinkSync(name, join(CGROUP_ROOT, one));
  }
}

async function shieldKernel(paths) {
  for (const group of ['vm', 'kernel', 'fs'])
    await mount('--bind', '-o', 'ro', `/proc/sys/${group}`, `/proc/sys/${group}`);
  for (const key of KUBELET_SYSCTLS.filter((key) => existsSync(`/proc/sys/${key}`))) {
    const copy = join(paths.data, key.replaceAll('/', '.'));
    writeFileSync(copy, readFileSync(`/proc/sys/${key}`));
    await mount('--bind', copy, `/proc/sys/${key}`);
  }
  // Leaves a daemon's `modprobe` nothing to load.
  if (existsSync('/lib/modules')) await cover('/lib/modules');
}

/** Furnishes fresh namespaces, so that the daemons find their usual paths and reach nothing of the host's. */
export async function isolate(paths) {
  // `unshare` has cut the mounts off from the host's, so they are shared only within the lab.
  await mount('--make-rshared', '/');
  await run(['busybox', 'hostname', NODE_NAME]);
  await run(['busybox', 'ip', 'link', 'set', 'lo', 'up']);
  await run(['busybox', 'ip', 'address', 'add', `${LAB_ADDRESS}/32`, 'dev', 'lo']);
  for (const dir of PRIVATE_FOLDERS) await cover(dir);
  await mountCgroups();
  await shieldKernel(paths);
  for (const dir of [join(paths.data, 'kubelet'), KUBELET_ROOT]) mkdirSync(dir, { recursive: true });
  await mount('--bind', join(paths.data, 'kubelet'), KUBELET_ROOT);
}

import { randomUUID } from 'node:crypto';
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { writeTree } from '../scratch.ts';
import { CgroupKernel } from './cgroup-kernel.ts';

const V1_FILES = ['read_bps', 'write_bps', 'read_iops', 'write_iops']
  .map((name) => `blkio.throttle.${name}_device`)
  .concat('blkio.throttle.io_service_bytes', 'blkio.throttle.io_serviced')
  .concat('blkio.throttle.io_service_bytes_recursive', 'blkio.throttle.io_serviced_recursive');

const DEFAULT_WEIGHT = 'default 100\n';

const escaped = (path) =>
  path.replace(/[ \t\n\\]/g, (c) => `\\${c.charCodeAt(0).toString(8).padStart(3, '0')}`);

/**
 * A node's /proc, /sys, cgroup trees and kubelet folder, as plain files under `root`. `mode` is `v2`, `v1` or
 * `hybrid`. `mountRoot` is the cgroup that mountinfo says is mounted. Give an agent `procRoot`, `sysRoot`,
 * `kubeletRoot` and, if it writes throttles, `kernel`.
 */
export class NodeTree {
  kernel = new CgroupKernel();
  #mounts = [];
  #nextMountId = 2;

  constructor(root, { mode = 'v2', mountRoot = '/' } = {}) {
    Object.assign(this, { root, mode, procRoot: join(root, 'proc'), sysRoot: join(root, 'sys') });
    this.kubeletRoot = join(root, 'kubelet');
    mkdirSync(join(this.kubeletRoot, 'pods'), { recursive: true });
    const base = join(this.sysRoot, 'fs/cgroup');
    const v1 = (options) => ({ path: join(base, options), fsType: 'cgroup', options: `rw,${options}` });
    const unified = { path: mode === 'v2' ? base : join(base, 'unified'), fsType: 'cgroup2', options: 'rw' };
    this.trees = mode === 'v2' ? [] : ['blkio', 'cpu,cpuacct', 'memory', 'pids'].map(v1);
    if (mode !== 'v1') this.trees.push(unified);
    for (const tree of this.trees) {
      mkdirSync(tree.path, { recursive: true });
      this.mount(tree.path, { ...tree, device: '0:30', root: mountRoot });
    }
    if (mode !== 'v1') {
      writeTree(unified.path, { 'cgroup.controllers': mode === 'v2' ? 'cpuset cpu io memory pids\n' : '\n' });
    }
    this.reboot();
  }

  /** A new boot ID, and no io.cost on any disk. The cgroups stay, without their weights. */
  reboot() {
    writeTree(this.procRoot, { 'sys/kernel/random/boot_id': `${randomUUID()}\n` });
    if (this.mode !== 'v2') return;
    writeTree(this.ioDir('/'), { 'io.cost.qos': '', 'io.cost.model': '' });
    for (const file of readdirSync(this.ioDir('/'), { recursive: true }))
      if (file.endsWith('/io.weight')) writeFileSync(this.ioDir(file), DEFAULT_WEIGHT);
  }

  /** The folder of a cgroup in the tree that has the io controller. */
  ioDir(path) {
    return join(this.trees[0].path, path);
  }

  /** Makes a cgroup and its parents in every tree. Each appears with its files, as it does in the kernel. */
  cgroup(path) {
    if (path === '/' || existsSync(this.ioDir(path))) return;
    this.cgroup(dirname(path));
    for (const tree of this.trees) {
      const ioFiles = this.mode === 'v2' ? ['io.max', 'io.stat'] : V1_FILES;
      const staged = mkdtempSync(join(this.root, 'staged-'));
      for (const file of ['cgroup.procs', ...(tree === this.trees[0] ? ioFiles : [])]) {
        writeFileSync(join(staged, file), '');
      }
      if (this.mode === 'v2') writeFileSync(join(staged, 'io.weight'), DEFAULT_WEIGHT);
      renameSync(staged, join(tree.path, path));
    }
  }

  /** Puts a process into a cgroup. `seenAs` is the path in its /proc file, where a cgroup namespace alters it. */
  process(pid, path, seenAs = path) {
    this.cgroup(path);
    for (const tree of this.trees) appendFileSync(join(tree.path, path, 'cgroup.procs'), `${pid}\n`);
    const lines = this.trees.map(({ fsType, options }, index) =>
      fsType === 'cgroup2' ? `0::${seenAs}\n` : `${index + 1}:${options.slice(3)}:${seenAs}\n`,
    );
    writeTree(this.procRoot, { [`${pid}/cgroup`]: lines.join('') });
  }

  /** A pod's cgroup, as kubelet makes it with the cgroupfs driver. Gives its path. */
  podCgroup(pod) {
    const path = `/kubepods/burstable/pod${pod.metadata.uid}`;
    this.cgroup(path);
    return path;
  }

  /** Adds a running container of `pod`, with these pids, to the tree and to `runtime`. Gives the runtime's record. */
  container(runtime, pod, name, pids = []) {
    const container = runtime.add(pod, name, { pid: pids[0] });
    container.cgroupsPath = `${this.podCgroup(pod)}/${container.id}`;
    this.cgroup(container.cgroupsPath);
    for (const pid of pids) this.process(pid, container.cgroupsPath);
    return container;
  }

  /** A block device in sysfs. A partition is named as `disk/partition`. */
  blockDevice(name, device, files = {}) {
    const dir = join(this.sysRoot, 'devices/block', name);
    writeTree(dir, { dev: `${device}\n`, ...(name.includes('/') && { partition: '1\n' }), ...files });
    mkdirSync(join(this.sysRoot, 'dev/block'), { recursive: true });
    symlinkSync(dir, join(this.sysRoot, 'dev/block', device));
    return dir;
  }

  /** A block device with a request queue. */
  disk(name, device, files = {}) {
    return this.blockDevice(name, device, {
      'mq/0/cpu_list': '0\n',
      stat: '0 0 0 0 0 0 0 0 0 0 0\n',
      ...files,
    });
  }

  /** A device such as `dm-0` or `md0`, on the devices whose folders are `below`. */
  stackedDevice(name, device, below, files = { 'dm/uuid': 'LVM-x\n', 'dm/name': `${name}\n` }) {
    const dir = this.blockDevice(name, device, files);
    mkdirSync(join(dir, 'slaves'));
    for (const each of below) symlinkSync(each, join(dir, 'slaves', basename(each)));
    return dir;
  }

  /** Mounts over whatever is at `path`, in mountinfo only. */
  mount(path, { device, fsType = 'ext4', source = 'none', options = 'rw', root = '/' }) {
    this.#mounts = this.#mounts.filter((mount) => mount.path !== path);
    const line = `${this.#nextMountId++} 1 ${device} ${root} ${escaped(path)} rw shared:1 - ${fsType} ${source} ${options}\n`;
    this.#mounts.push({ path, line });
    this.#writeMountinfo();
  }

  unmount(path) {
    this.#mounts = this.#mounts.filter((mount) => mount.path !== path);
    this.#writeMountinfo();
  }

  /** Where kubelet mounts a CSI volume for a pod. */
  volumePath(pod, pvName) {
    return join(this.kubeletRoot, 'pods', pod.metadata.uid, 'volumes/kubernetes.io~csi', pvName, 'mount');
  }

  #writeMountinfo() {
    const lines = ['1 0 254:0 / / rw - ext4 /dev/vda rw\n', ...this.#mounts.map(({ line }) => line)];
    writeTree(this.procRoot, { 'self/mountinfo.new': lines.join('') });
    renameSync(join(this.procRoot, 'self/mountinfo.new'), join(this.procRoot, 'self/mountinfo'));
  }
}

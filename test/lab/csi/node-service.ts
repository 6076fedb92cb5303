import {
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmdirSync,
  statSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { run } from '../command.ts';
import { NODE_NAME } from '../layout.ts';

// A volume's attributes say what it is; the driver keeps no state, and formats nothing.
//   device   the block device's path. Only tmpfs needs none.
//   folder   makes the volume one folder of the filesystem, so that several can share a device.
//   publish  `mknod` makes a raw block volume a device node of its own, as carina does, not a bind mount.
//            `folder` makes a volume a plain folder.
//   link     makes a volume a symbolic link to this path.

const isMounted = (path) =>
  readFileSync('/proc/self/mountinfo', 'utf8')
    .split('\n')
    .some((line) => line.split(' ')[4] === path);

function deviceOf({ device }) {
  if (!device) throw new Error('the volume has no attribute "device"');
  return device;
}

async function mountFilesystem(target, { fsType, mountFlags }, attributes) {
  const source = fsType === 'tmpfs' ? 'tmpfs' : deviceOf(attributes);
  const options = ['defaults', ...mountFlags].join(',');
  const mountWhole = (dir) => run(['mount', '-t', fsType || 'auto', '-o', options, source, dir]);
  if (!attributes.folder) return mountWhole(target);

  // kubelet does not unstage a folder that is mounted elsewhere too, so the whole is not left mounted.
  const whole = mkdtempSync(join(tmpdir(), 'csi-'));
  try {
    await mountWhole(whole);
    mkdirSync(join(whole, attributes.folder), { recursive: true });
    await run(['mount', '--bind', join(whole, attributes.folder), target]);
  } finally {
    await remove(whole);
  }
}

async function publishBlock(target, attributes) {
  if (attributes.publish === 'mknod') {
    if (!statSync(target, { throwIfNoEntry: false })) await run(['cp', '-RL', deviceOf(attributes), target]);
    return;
  }
  writeFileSync(target, '');
  await run(['mount', '--bind', deviceOf(attributes), target]);
}

async function unmount(path) {
  if (isMounted(path)) await run(['umount', path]);
}

async function remove(path) {
  await unmount(path);
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (stats) (stats.isDirectory() ? rmdirSync : unlinkSync)(path);
}

/** The CSI Node service. kubelet may repeat any call. */
export const nodeService = {
  NodeGetInfo: () => ({ nodeId: NODE_NAME }),

  NodeGetCapabilities: () => ({ capabilities: [{ rpc: { type: 'STAGE_UNSTAGE_VOLUME' } }] }),

  async NodeStageVolume({ stagingPath, access, attributes }) {
    if (access.mount && !isMounted(stagingPath)) await mountFilesystem(stagingPath, access.mount, attributes);
  },

  NodeUnstageVolume: ({ path }) => unmount(path),

  async NodePublishVolume({ stagingPath, targetPath, access, readonly, attributes }) {
    if (isMounted(targetPath)) return;
    if (access.block) return publishBlock(targetPath, attributes);
    if (attributes.link) {
      await remove(targetPath);
      return symlinkSync(attributes.link, targetPath);
    }
    mkdirSync(targetPath, { recursive: true });
    if (attributes.publish === 'folder') return;
    // An inline volume is not staged.
    if (stagingPath) await run(['mount', '--bind', stagingPath, targetPath]);
    else await mountFilesystem(targetPath, access.mount, attributes);
    if (readonly) await run(['mount', '-o', 'remount,bind,ro', targetPath]);
  },

  NodeUnpublishVolume: ({ path }) => remove(path),
};

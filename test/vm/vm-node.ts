import { truncateSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { run } from '../lab/command.ts';
import { Daemon } from '../lab/daemon.ts';
import { expectNodeReady, expectOk } from '../lab/daemons.ts';
import { progress } from '../lab/progress.ts';
import { SPARE_DISK_BYTES, SPARE_DISKS } from './disks.ts';
import { GUEST_ADDRESS, HOST_ADDRESS, TAP } from './network.ts';
import { qemuCommand } from './qemu.ts';
import { qmpSocket } from './qmp.ts';
import { makeRootDisk } from './root-disk.ts';
import { readSettings } from './settings.ts';
import { Unit } from './unit.ts';
import { Vm } from './vm.ts';

async function boot(vm, paths, apiServerReady) {
  const settings = readSettings(paths);
  const [rootDisk, ...spares] = ['vda', ...SPARE_DISKS].map((disk) => join(paths.disks, basename(disk)));
  await makeRootDisk(rootDisk, settings.image, paths, apiServerReady);
  for (const file of spares) {
    writeFileSync(file, '');
    truncateSync(file, SPARE_DISK_BYTES);
  }

  progress(`booting the VM ${settings.accelerator === 'kvm' ? 'with KVM' : 'under software emulation'}`);
  const argv = qemuCommand(settings, [rootDisk, ...spares], qmpSocket(paths));
  // A tap that QEMU made would lose its address when QEMU restarts after a known crash.
  await run(['busybox', 'tunctl', '-t', TAP]);
  await run(['busybox', 'ip', 'address', 'add', `${HOST_ADDRESS}/24`, 'dev', TAP]);
  await run(['busybox', 'ip', 'link', 'set', TAP, 'up']);
  await new Daemon(paths, {
    name: 'qemu',
    argv,
    patience: vm.patience,
    probe: () => vm.run(['true']),
  }).start();
}

/** Boots the VM, has its kubelet join the lab's control plane, and gives its containerd and kubelet. */
export async function startNode(paths, apiServerReady) {
  const vm = Vm.current();
  await boot(vm, paths, apiServerReady);
  progress('starting kubelet in the VM');
  const containerd = new Unit(vm, 'containerd', () => vm.run(['ctr', 'version']));
  const kubelet = new Unit(vm, 'kubelet', () => expectOk(`http://${GUEST_ADDRESS}:10248/healthz`));
  await containerd.start();
  await kubelet.start();
  await kubelet.until('make the node ready', () => expectNodeReady(paths));
  return [containerd, kubelet];
}

import { basename, join } from 'node:path';
import { attempt, dyingWithUs } from '../lab/command.ts';
import { linkedProgram } from '../lab/programs.ts';
import { TAP } from './network.ts';

const NUMA_NODES = [0, 1];
const NODE_MEMORY_MIB = 1536;
const ACCELERATORS = {
  kvm: ['-accel', 'kvm', '-cpu', 'max'],
  // No more than x86-64-v2. The guest uses each extension that it is told of, though QEMU may be slow at it:
  // fast string instructions are emulated by the byte.
  tcg: ['-accel', 'tcg,thread=multi', '-cpu', 'qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand'],
};
const KERNEL_ARGUMENTS = {
  kvm: [],
  tcg: [
    // With two sockets the kernel distrusts the TSC, and each look at the clock goes to an emulated device.
    'tsc=reliable',
    // QEMU translates code again when it has moved.
    ...['numa_balancing=disable', 'nokaslr', 'norandmaps'],
    // Work that no test needs.
    ...['transparent_hugepage=never', 'init_on_alloc=0', 'randomize_kstack_offset=off', 'cryptomgr.notests'],
  ],
};

/** The command that starts QEMU, with the paths that it needs if it was unpacked into the cache. */
export async function obtainQemu(signal) {
  const { path, root, env } = await linkedProgram('qemu-system-x86_64', ['qemu-system-x86'], signal);
  if (!root) return [path];
  return [
    ...[
      'env',
      `LD_LIBRARY_PATH=${env.LD_LIBRARY_PATH}`,
      `QEMU_MODULE_DIR=${root}/usr/lib/x86_64-linux-gnu/qemu`,
    ],
    ...[path, '-L', join(root, 'usr/share/qemu'), '-L', join(root, 'usr/share/seabios')],
  ];
}

function machine({ qemu, image, accelerator }, kernelArguments) {
  // An oops ends QEMU, which the lab takes for a crash.
  const always = 'console=ttyS0 quiet oops=panic panic=-1 mitigations=off no_timer_check';
  return [
    ...qemu,
    ...['-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-serial', 'stdio'],
    ...ACCELERATORS[accelerator],
    ...['-smp', `${NUMA_NODES.length},sockets=${NUMA_NODES.length}`],
    ...['-m', `${NUMA_NODES.length * NODE_MEMORY_MIB}M`],
    ...NUMA_NODES.flatMap((node) => [
      ...['-object', `memory-backend-ram,id=memory${node},size=${NODE_MEMORY_MIB}M`],
      ...['-numa', `node,nodeid=${node},cpus=${node},memdev=memory${node}`],
    ]),
    ...['-kernel', join(image, 'kernel'), '-initrd', join(image, 'initramfs')],
    ...['-append', [always, ...KERNEL_ARGUMENTS[accelerator], kernelArguments].join(' ')],
  ];
}

/**
 * `kvm` if the guest's kernel boots under it, else `tcg`, which is software emulation. Inside another VM,
 * /dev/kvm may exist and yet hang or crawl. `$RATION_VM_ACCELERATOR` decides instead, if it is set.
 */
export async function chooseAccelerator(vm, signal) {
  const chosen = process.env.RATION_VM_ACCELERATOR;
  if (chosen && !Object.hasOwn(ACCELERATORS, chosen))
    throw new Error(`RATION_VM_ACCELERATOR is "${chosen}", and must be kvm or tcg`);
  if (chosen) return chosen;
  const probe = machine({ ...vm, accelerator: 'kvm' }, 'rdinit=/busybox -- echo it boots');
  const { stdout } = await attempt(dyingWithUs(probe), { signal, timeoutMs: 8000 });
  return stdout.includes('it boots') ? 'kvm' : 'tcg';
}

/** The command that boots the guest from the first of `disks`. A drive's id is its file's name. */
export function qemuCommand(vm, disks, qmpSocket) {
  return [
    ...machine(vm, 'systemd.unit=lab.target systemd.show_status=true'),
    ...['-qmp', `unix:${qmpSocket},server=on,wait=off`],
    ...disks.flatMap((file) => [
      ...['-drive', `if=none,id=${basename(file)},file=${file},format=raw,cache=unsafe,discard=unmap`],
      // Unmerged, a request counts against a disk's rates as the guest sent it.
      ...['-device', `virtio-blk-pci,drive=${basename(file)},num-queues=1,request-merging=off`],
    ]),
    ...['-netdev', `tap,id=net,ifname=${TAP},script=no,downscript=no`],
    ...['-device', 'virtio-net-pci,netdev=net,romfile='],
    ...['-device', 'virtio-rng-pci'],
  ];
}

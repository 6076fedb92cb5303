import { existsSync, writeFileSync } from 'node:fs';
import { ProgramsUnavailableError, runInLab, whyNoLab } from '../lab/index.ts';
import { guestImage } from './image.ts';
import { chooseAccelerator, obtainQemu } from './qemu.ts';
import { settingsFile } from './settings.ts';

/** A sentence that says why this machine cannot run the VM, or undefined if it can. */
export function whyNoVm() {
  if (whyNoLab()) return whyNoLab();
  if (process.arch !== 'x64')
    return `The VM runs this machine's programs, and needs x64, not ${process.arch}.`;
  if (!existsSync('/dev/net/tun')) return 'The VM needs /dev/net/tun for its network.';
  return undefined;
}

async function prepare(paths, signal) {
  const qemu = await obtainQemu(signal);
  const image = await guestImage(signal).catch((cause) => {
    signal.throwIfAborted();
    throw new ProgramsUnavailableError(`cannot build the VM's image: ${cause.message}`, { cause });
  });
  const accelerator = await chooseAccelerator({ qemu, image }, signal);
  writeFileSync(settingsFile(paths), JSON.stringify({ qemu, image, accelerator }));
}

/** As `runInLab`, but the node is the VM. The command runs outside it, and reaches it through `Vm.current()`. */
export async function runInVm(argv, options = {}) {
  const obstacle = whyNoVm();
  if (obstacle) throw new Error(obstacle);
  return runInLab(argv, { ...options, node: 'test/vm/vm-node.ts', prepare });
}

// Fills the lab's cache with all that the suites fetch, so that `.ci/run` can do it during its first suite.
// A failure is only printed: the suite that needs the entry tries again.
import { NODE_SUITE_NEEDS } from './images/needs.ts';
import { busyboxImage, fioImage } from './lab/images.ts';
import { nodePrograms } from './lab/programs.ts';
import { failure } from './lab/progress.ts';
import { buildInputs } from './matrix/containerfile.ts';
import { rowPrograms } from './matrix/programs.ts';
import { ROWS } from './matrix/rows.ts';
import { DRIVERS } from './nvidia/drivers.ts';
import { RUNTIMES } from './nvidia/toolkit.ts';
import { guestImage } from './vm/image.ts';
import { obtainQemu } from './vm/qemu.ts';

async function labPrograms() {
  const { busybox } = await nodePrograms();
  await busyboxImage(busybox);
  await fioImage(busybox);
}

const needs = [
  ...DRIVERS.map(({ install }) => install),
  ...RUNTIMES.map(({ folder }) => folder),
  labPrograms,
  ...Object.values(NODE_SUITE_NEEDS),
  buildInputs,
  () => rowPrograms(ROWS.newest),
  obtainQemu,
  guestImage,
];
for (const obtain of needs) await obtain().catch(failure);

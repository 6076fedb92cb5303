// Builds the glibc images and fetches what other tests run before the lab starts, since there is no network in it.
import { whyNoLab } from '../lab/prerequisites.ts';
import { progress } from '../lab/progress.ts';
import { promtool } from '../lab/promtool.ts';
import { realCompat } from './cuda-compat.ts';
import { DEBIAN_IMAGE, EL8_IMAGE } from './glibc.ts';
import { RATION_IMAGE } from './ration.ts';

const NEEDS = {
  [DEBIAN_IMAGE.tag]: DEBIAN_IMAGE.archive,
  [EL8_IMAGE.tag]: EL8_IMAGE.archive,
  [RATION_IMAGE.tag]: RATION_IMAGE.node,
  promtool,
  'cuda-compat': realCompat,
};

for (const [name, obtain] of whyNoLab() ? [] : Object.entries(NEEDS)) {
  await obtain().catch((error) => progress(`the tests that need ${name} will fail: ${error.message}`));
}

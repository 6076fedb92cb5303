// Builds the glibc images and fetches what other tests run before the lab starts, since there is no network in it.
import { whyNoLab } from '../lab/prerequisites.ts';
import { progress } from '../lab/progress.ts';
import { NODE_SUITE_NEEDS } from './needs.ts';

for (const [name, obtain] of whyNoLab() ? [] : Object.entries(NODE_SUITE_NEEDS)) {
  await obtain().catch((error) => progress(`the tests that need ${name} will fail: ${error.message}`));
}

// Mocha's root hooks in a lab. A crash ends the run at the test in which it happened, because each later test
// would only wait for the dead program.
import { Crashes } from './crashes.ts';
import { layout } from './layout.ts';

let reported = false;

function failAfterCrash() {
  const failures = new Crashes(layout(process.env.RATION_LAB).logs).failures();
  if (failures.length === 0 || reported) return;
  reported = true;
  throw new Error(failures.join('\n\n'));
}

export const mochaHooks = { afterEach: failAfterCrash, afterAll: failAfterCrash };

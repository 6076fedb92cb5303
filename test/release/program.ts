import { execFile } from 'node:child_process';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

/** The built checkout under test. See README.md for testing the release itself. */
export const CHECKOUT = resolve(
  process.env.RATION_CHECKOUT ?? fileURLToPath(new URL('../..', import.meta.url)),
);
export const PROGRAM = join(CHECKOUT, 'dist/bundle/ration.js');

/** Runs `ration` with no environment but `env`, and gives `{ status, stdout, stderr }`. */
export function ration(args, env = {}) {
  return new Promise((done) => {
    execFile(process.execPath, [PROGRAM, ...args], { env }, (error, stdout, stderr) =>
      done({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
  });
}

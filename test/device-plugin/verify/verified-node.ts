import { spawn } from 'node:child_process';
import { readdirSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { verify } from '../../../device-plugin/verify/verify.ts';
import { addFakeCuda } from '../../fake-driver/cuda.ts';
import { attempt, exitOf } from '../../lab/command.ts';
import { PROJECT_ROOT, RATION } from '../../lab/layout.ts';
import { useSimulatedNode } from '../simulated-node.ts';

export const NATIVE_DIR = join(PROJECT_ROOT, 'dist/native');

/** Call inside `describe`. A simulated node whose fake driver has CUDA, with ways to run `ration verify` on it. */
export function useVerifiedNode(gpus = '2x16Gi') {
  before(function () {
    if (process.platform !== 'linux') this.skip();
  });
  const node = useSimulatedNode(gpus);
  const children = [];
  beforeEach(async () => {
    node.libcuda = await addFakeCuda(node.driver);
  });
  afterEach(() => children.splice(0).forEach((child) => child.kill('SIGKILL')));

  const argv = (args) => [
    RATION,
    'verify',
    '--driver-root',
    node.driver.root,
    '--state-dir',
    node.stateDir,
    ...args,
  ];
  return Object.assign(node, {
    /** Runs the program, and gives `{ status, stdout, stderr }`. */
    ration: (...args) => attempt([process.execPath, ...argv(args)]),

    /** Starts the program. `ended` gives `{ status, stderr }`. */
    spawn(...args) {
      const child = spawn(process.execPath, argv(args), { stdio: ['ignore', 'ignore', 'pipe'] });
      children.push(child);
      let stderr = '';
      child.stderr.on('data', (text) => (stderr += text));
      return { child, ended: exitOf(child).then((status) => ({ status, stderr })) };
    },

    /** Calls the function behind the program, and gives the first GPU's results. */
    async results(options) {
      const report = await verify({
        ...{ driverRoot: node.driver.root, stateDir: node.stateDir, nativeDir: NATIVE_DIR, standIn: true },
        ...{ allowBusy: false, seconds: 0.3, signal: new AbortController().signal, ...options },
      });
      return report.gpus[0].results;
    },

    /** The pids of the loads that work in this node's state folder. */
    loads: () =>
      readdirSync('/proc').filter((pid) => {
        try {
          return readlinkSync(`/proc/${pid}/cwd`).startsWith(node.stateDir);
        } catch {
          return false;
        }
      }),
  });
}

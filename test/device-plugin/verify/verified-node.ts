import { spawn } from 'node:child_process';
import { mkdirSync, readdirSync, readlinkSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { LOAD_PROGRAM } from '../../../device-plugin/verify/load-program.ts';
import { verify } from '../../../dist/device-plugin/verify/verify.js';
import { addFakeCuda } from '../../fake-driver/cuda.ts';
import { simulatedClock } from '../../fake-driver/simulated-clock.ts';
import { attempt, exitOf } from '../../lab/command.ts';
import { PROJECT_ROOT, RATION } from '../../lab/layout.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const NATIVE_DIR = join(PROJECT_ROOT, 'dist/native');

/** Call inside `describe`. A simulated node whose fake driver has CUDA, with ways to run `ration verify` on it. */
export function useVerifiedNode(gpus = '2x16Gi') {
  before(function () {
    if (process.platform !== 'linux') this.skip();
  });
  const node = useSimulatedNode(gpus);
  const children = [];
  let program;
  beforeEach(async () => {
    [program, node.nativeDir] = [[RATION], NATIVE_DIR];
    node.libcuda = await addFakeCuda(node.driver);
  });
  afterEach(() => children.splice(0).forEach((child) => child.kill('SIGKILL')));

  const argv = (args) => [
    ...program,
    'verify',
    '--driver-root',
    node.driver.root,
    '--state-dir',
    node.stateDir,
    ...args,
  ];
  return Object.assign(node, {
    /**
     * Runs this test's loads in simulated time, under the stand-ins in `standInDir`. The program finds its load beside
     * itself, so it is run from a folder of links, where the load is a script that sets the clock.
     */
    async simulateTime(standInDir = NATIVE_DIR) {
      const root = join(node.dir, 'package');
      node.nativeDir = join(root, 'dist/native');
      mkdirSync(node.nativeDir, { recursive: true });
      const built = readdirSync(join(PROJECT_ROOT, 'dist')).filter((name) => name !== 'native');
      for (const path of [...built.map((name) => `dist/${name}`), 'node_modules', 'package.json', 'proto'])
        symlinkSync(join(PROJECT_ROOT, path), join(root, path));
      for (const name of readdirSync(standInDir).filter((name) => name !== LOAD_PROGRAM))
        symlinkSync(join(standInDir, name), join(node.nativeDir, name));
      const { env } = await simulatedClock(join(root, 'clock'));
      const settings = Object.entries(env).map(([name, value]) => `${name}='${value}'`);
      const script = `#!/bin/sh\nexport ${settings.join(' ')}\nexec '${join(NATIVE_DIR, LOAD_PROGRAM)}'\n`;
      writeFileSync(join(node.nativeDir, LOAD_PROGRAM), script, { mode: 0o755 });
      program = ['--preserve-symlinks', '--preserve-symlinks-main', RATION.replace(PROJECT_ROOT, `${root}/`)];
    },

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
        ...{
          driverRoot: node.driver.root,
          stateDir: node.stateDir,
          nativeDir: node.nativeDir,
          standIn: true,
        },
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

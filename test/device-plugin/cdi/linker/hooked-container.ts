import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseCache } from '../../../../device-plugin/cdi/linker/ld-cache.ts';
import { SpecFolder } from '../../../../device-plugin/cdi/spec-folder.ts';
import { allocation } from '../../allocation.ts';
import { tokenIssuer } from '../../../../device-plugin/kubelet/token.ts';
// The folder copies the scripts beside it, which Node must be able to run as they are.
import { HookFolder } from '../../../../dist/device-plugin/cdi/linker/hook-folder.js';
import { useScratch, writeTree } from '../../../scratch.ts';

export const DRIVER = {
  version: '580.178.04',
  libraries: new Map([['libcuda.so.1', '/dev/null']]),
  programs: new Map(),
  controlDevices: [],
  gpuDevices: new Map([['GPU-a', { hostPath: '/dev/null', containerPath: '/dev/nvidia0' }]]),
  brands: new Map(),
  graphics: { libraries: new Map(), files: new Map(), devices: [] },
};

/** Call inside `describe`. It installs the linker hook once, as `hooks` in `dir`. */
export function useLinkerHook() {
  const issueToken = tokenIssuer();
  const warnings = [];
  const log = { warn: (fields, message) => warnings.push(`${message}: ${fields.reason}`) };
  const rig = { scratch: useScratch(), warnings, log, container };

  before(async () => {
    rig.dir = mkdtempSync(join(tmpdir(), 'ration-hook-'));
    rig.hooks = new HookFolder(rig.dir, log);
    assert.ok(await rig.hooks.linkerCommand(), warnings.join());
  });
  after(() => rmSync(rig.dir, { recursive: true }));

  /**
   * Publishes a spec, and gives a container whose `create()` runs the spec's hooks as a runtime does, and gives
   * the linker hook's error. `env` and `volumes` are the pod's own; other options are SpecFolder's.
   */
  async function container({ driver = DRIVER, env = [], volumes = [], confinement, ...options } = {}) {
    const bundle = rig.scratch.dir();
    const token = issueToken();
    const specs = new SpecFolder(join(bundle, 'cdi'), bundle, {
      linkerHook: true,
      hooks: rig.hooks,
      ...options,
    });
    await specs.scan();
    const owned = allocation('pod', [{ uuid: 'GPU-a', core: 1, memoryBytes: 1 }], { id: token });
    await specs.write(owned, await specs.build(owned, driver, confinement), driver);
    const spec = JSON.parse(readFileSync(join(bundle, `cdi/kube-ration-${token}.json`), 'utf8'));
    const edits = spec.devices[0].containerEdits;
    const root = join(bundle, 'rootfs');
    const errorFile = join(bundle, 'limits', token, 'linker-error');
    const destinations = [...volumes, ...edits.mounts.map(({ containerPath }) => containerPath)];
    const mounts = destinations.map((destination) => ({ destination }));
    mkdirSync(root);
    writeTree(bundle, {
      'config.json': JSON.stringify({ root: { path: 'rootfs' }, process: { cwd: '/app', env }, mounts }),
    });
    return {
      ...{ bundle, root, edits, specs, token },
      create(input = JSON.stringify({ bundle })) {
        for (const { path, args, env } of edits.hooks)
          execFileSync(path, args.slice(1), {
            input,
            env: Object.fromEntries(env.map((each) => each.split('='))),
          });
        return existsSync(errorFile) ? readFileSync(errorFile, 'utf8') : undefined;
      },
      cached: (path = 'etc/ld.so.cache') =>
        parseCache(readFileSync(join(root, path))).entries.map((entry) => entry.path),
      report: () => readFileSync(join(root, 'usr/lib/kube-ration/cuda-compat.txt'), 'utf8'),
    };
  }

  return rig;
}

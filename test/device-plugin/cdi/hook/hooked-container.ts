import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { HookFolder } from '../../../../device-plugin/cdi/hook-folder.ts';
import { SpecFolder } from '../../../../device-plugin/cdi/spec-folder.ts';
import { allocation } from '../../allocation.ts';
import { tokenIssuer } from '../../../../device-plugin/kubelet/token.ts';
import { useScratch, writeTree } from '../../../scratch.ts';
import { pathsInCache } from './binaries.ts';

export const DRIVER = {
  version: '580.178.04',
  libraries: new Map([['libcuda.so.1', '/dev/null']]),
  programs: new Map(),
  controlDevices: [],
  gpuDevices: new Map([['GPU-a', { hostPath: '/dev/null', containerPath: '/dev/nvidia0' }]]),
  brands: new Map(),
  graphics: { libraries: new Map(), files: new Map(), devices: [] },
};

/** Call inside `describe`. It installs the linker hook once, as `hooks` in the state folder `dir`. */
export function useLinkerHook() {
  const issueToken = tokenIssuer();
  const warnings = [];
  const log = { warn: (fields, message) => warnings.push(`${message}: ${fields.reason}`) };
  const rig = { scratch: useScratch(), warnings, log, container };

  before(async () => {
    rig.dir = mkdtempSync(join(tmpdir(), 'ration-hook-'));
    rig.hooks = new HookFolder({
      stateDir: rig.dir,
      hostRoot: rig.dir,
      procRoot: '/proc',
      isWanted: true,
      log,
    });
    assert.ok(await rig.hooks.command('linker'), warnings.join());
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
      create(input = JSON.stringify({ bundle }), program) {
        for (const { path, args } of edits.hooks)
          execFileSync(program ?? path, args.slice(1), {
            input,
            env: { ASAN_OPTIONS: 'detect_leaks=0' },
            timeout: 60_000,
          });
        return existsSync(errorFile) ? readFileSync(errorFile, 'utf8') : undefined;
      },
      cached: (path = 'etc/ld.so.cache') => pathsInCache(readFileSync(join(root, path))),
      report: () => readFileSync(join(root, 'usr/lib/kube-ration/cuda-compat.txt'), 'utf8'),
    };
  }

  return rig;
}

import { randomUUID } from 'node:crypto';
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { buildFakeDriver } from '../../fake-driver/build.ts';
import { addFakeCuda } from '../../fake-driver/cuda.ts';
import { simulatedClock } from '../../fake-driver/simulated-clock.ts';
import { which } from '../../lab/command.ts';
import { buildProbe, MIB, Probe } from './probe.ts';
import { sharedGpu } from './shared-gpu.ts';

/** Unoptimised, a sanitizer's build takes a third of the time, and checks each access in the source. */
const SANITIZED = ['-g1', '-O0'];
const BUILDS = {
  plain: [],
  address: [...SANITIZED, '-fsanitize=address,undefined', '-fno-sanitize-recover=all'],
  thread: [...SANITIZED, '-fsanitize=thread'],
};

/** The thread sanitizer would otherwise sleep for a second at each exit. */
const SANITIZER_ENV = { TSAN_OPTIONS: 'atexit_sleep_ms=0' };

/** By name. Compiling takes longer than most tests, so suites share the result. */
const made = new Map();
const once = (name, make) => made.get(name) ?? made.set(name, make()).get(name);

async function makeDriver() {
  const dir = mkdtempSync(join(tmpdir(), 'ration-native-'));
  process.once('exit', () => rmSync(dir, { recursive: true }));
  const driver = await buildFakeDriver(join(dir, 'driver'), '1x16Gi');
  return { dir, nvml: driver.nvml, libcuda: await addFakeCuda(driver) };
}

async function makeBuild(name) {
  const { dir, libcuda, nvml } = await once('driver', makeDriver);
  const ccFlags = BUILDS[name];
  mkdirSync(join(dir, name));
  const [gpu, probe] = await Promise.all([
    sharedGpu(join(dir, name), { libcuda, nvml, ccFlags }),
    buildProbe(join(dir, name, 'probe'), libcuda, ccFlags),
  ]);
  // The sanitizers of older compilers cannot place their shadow memory under a new kernel's wide randomisation.
  const command = name === 'plain' ? [probe] : [which('setarch'), '-R', probe];
  return { dir, gpu, command, bare: { env: { LD_LIBRARY_PATH: dirname(libcuda) } } };
}

/**
 * Call inside `describe`. Gives a fake GPU under one build of the stand-in: `plain`, `address` or `thread`.
 * After each test its probes must end cleanly, and its containers go.
 */
export function useGpu(name = 'plain') {
  let build, plain, clock;
  const probes = [];
  const pageFolders = new Set();
  before(async function () {
    if (process.platform !== 'linux') this.skip();
    this.timeout(180_000);
    [build, plain] = await Promise.all([name, 'plain'].map((each) => once(each, () => makeBuild(each))));
  });
  afterEach(async () => {
    const closings = await Promise.allSettled(probes.splice(0).map((probe) => probe.close()));
    clock = undefined;
    for (const folder of pageFolders)
      for (const page of readdirSync(folder)) rmSync(join(folder, page), { recursive: true });
    for (const { status, reason } of closings) if (status === 'rejected') throw reason;
  });

  function spawn(command, options, { route = 'link', env = {} } = {}) {
    const probe = new Probe(
      [...command, ...route.split(' ')],
      {
        ...options,
        env: { ...SANITIZER_ENV, ...options.env, ...clock?.env, ...env },
      },
      clock,
    );
    probes.push(probe);
    return probe;
  }

  return {
    /** Runs the rest of this test's probes in simulated time, and gives the clock. Call it before the first. */
    simulateTime: async () => (clock = await simulatedClock(join(build.dir, `clock-${randomUUID()}`))),

    /** A probe on the bare driver, which sees the whole GPU. It has no stand-in, and so needs no sanitizer. */
    bare: (how) => spawn(plain.command, plain.bare, how),

    /** One container. `spawn()` gives a probe in it, and `start()` one that has a context. */
    async container({ mib = 2048, core = 100, ...limits } = {}) {
      const container = await build.gpu.container({ memoryBytes: mib * MIB, core, ...limits });
      pageFolders.add(dirname(container.page));
      return {
        ...container,
        spawn: (how) => spawn(build.command, container.spawnOptions, how),
        async start(how) {
          const probe = spawn(build.command, container.spawnOptions, how);
          await probe.do('retain');
          return probe;
        },
      };
    },
  };
}

/** Describes a suite once for each build. `body` gets the GPU, and whether a sanitizer is on. */
export function describeBuilds(title, body) {
  for (const name of Object.keys(BUILDS))
    describe(name === 'plain' ? title : `${title}, under the ${name} sanitizer`, () =>
      body(useGpu(name), name !== 'plain'),
    );
}

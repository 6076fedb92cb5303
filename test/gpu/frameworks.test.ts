import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { sharedGpu } from '../device-plugin/native/shared-gpu.ts';
import { eventually } from '../eventually.ts';
import { attempt, exitOf, run } from '../lab/command.ts';
import { useScratch } from '../scratch.ts';
import { findDriver } from './real-driver.ts';

const GIB = 2 ** 30;
const CAP = 6 * GIB;
const PYTHON = process.env.PYTHON ?? 'python3';
const INSTALL = `${PYTHON} -m pip install torch triton cupy-cuda13x 'jax[cuda13]'`;

const torch = (allocator) => ({ module: 'torch', env: { PYTORCH_CUDA_ALLOC_CONF: allocator } });
const FRAMEWORKS = {
  "PyTorch's native allocator": torch('backend:native'),
  "PyTorch's expandable segments": torch('expandable_segments:True'),
  "PyTorch's cudaMallocAsync": torch('backend:cudaMallocAsync'),
  CuPy: { module: 'cupy' },
  Triton: { module: 'triton' },
  // It never gives its pool back, so the two processes must not take theirs in advance.
  JAX: {
    module: 'jax',
    env: { XLA_PYTHON_CLIENT_PREALLOCATE: 'false', XLA_CLIENT_MEM_FRACTION: '0.75' },
    keepsMemory: true,
  },
};

describe('frameworks under the stand-in', () => {
  const scratch = useScratch();
  let dir, gpu, driver;

  before(async () => {
    driver = await findDriver();
    dir = mkdtempSync(join(tmpdir(), 'ration-frameworks-'));
    gpu = await sharedGpu(dir, { libcuda: driver.libraries.get('libcuda.so.1'), nvml: driver.nvml });
  });
  after(() => dir && rmSync(dir, { recursive: true }));

  /** Starts a framework's program in a tenant. frameworks/session.py lists what `ask` takes. */
  function start({ spawnOptions }, { module, env }) {
    const script = fileURLToPath(new URL(`frameworks/on_${module}.py`, import.meta.url));
    const path = [spawnOptions.env.LD_LIBRARY_PATH, ...driver.libraryFolders, process.env.LD_LIBRARY_PATH];
    const child = spawn(PYTHON, ['-B', script], {
      cwd: spawnOptions.cwd,
      env: {
        ...process.env,
        LD_LIBRARY_PATH: path.filter(Boolean).join(':'),
        CUDA_VISIBLE_DEVICES: driver.gpus[0].uuid,
        // In a container the linker's cache leads there.
        TRITON_LIBCUDA_PATH: gpu.libraries,
        ...env,
      },
    });
    const [exited, errors] = [exitOf(child), text(child.stderr)];
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const kill = () => (child.kill('SIGKILL'), exited);
    child.stdin.on('error', () => {});
    scratch.defer(kill);

    async function ask(command) {
      child.stdin.write(`${command}\n`);
      for (let line; !(line = await lines.next()).done;)
        if (line.value.startsWith('reply ')) return JSON.parse(line.value.slice('reply '.length));
      assert.fail(`"${command}" ended ${module} with ${await exited}: ${await errors}`);
    }
    async function finish() {
      child.stdin.end();
      assert.equal(await exited, 0, await errors);
    }
    return { ask, kill, finish };
  }

  it("has nvidia-smi show the cap as the GPU's size", async () => {
    const { spawnOptions } = await gpu.container({ memoryBytes: CAP, core: 25 });
    const query = ['--query-gpu=memory.total', '--format=csv,noheader,nounits', '-i', driver.gpus[0].uuid];
    assert.equal(
      Number(await run([driver.programs.get('nvidia-smi'), ...query], spawnOptions)),
      CAP / 2 ** 20,
    );
  });

  for (const [name, framework] of Object.entries(FRAMEWORKS)) {
    describe(name, () => {
      before(async () => {
        const { status, stderr } = await attempt([PYTHON, '-c', `import ${framework.module}`]);
        assert.equal(
          status,
          0,
          `${stderr}\nSet PYTHON, or install the frameworks, for CUDA 13 with: ${INSTALL}`,
        );
      });

      it('sees the cap as the size of the GPU, and computes and captures while it is paced', async () => {
        const program = start(await gpu.container({ memoryBytes: CAP, core: 25 }), framework);
        const total = await program.ask('total');
        assert.ok(total <= CAP * 1.001 && total >= CAP - GIB, `it sees ${total / GIB} GiB`);
        for (let round = 0; round < 3; round++) assert.equal(await program.ask('compute'), true);
        await program.finish();
      });

      it('runs out of memory as usual, under one cap for two processes', async () => {
        const tenant = await gpu.container({ memoryBytes: CAP, core: 100 });
        const [one, other] = [start(tenant, framework), start(tenant, framework)];
        for (const each of [one, other]) assert.equal(await each.ask('compute'), true);

        const [first, second] = await Promise.all([one.ask('fill'), other.ask('fill')]);
        // Two contexts take over 1 GiB, and a pool may hold more than it hands out.
        const held = first + second;
        assert.ok(held <= CAP - GIB && held >= CAP / 3, `together they got ${held / GIB} GiB`);

        const [larger, smaller] = first > second ? [one, other] : [other, one];
        await (framework.keepsMemory ? larger.kill() : larger.ask('drop'));
        await eventually(async () => assert.ok((await smaller.ask('fill')) > Math.min(first, second)), {
          timeoutMs: 60_000,
        });
        await smaller.ask('drop');
        assert.equal(await smaller.ask('compute'), true);
      });

      it('slows down when its share is lowered', async () => {
        const tenant = await gpu.container({ memoryBytes: CAP, core: 100 });
        const program = start(tenant, framework);
        const full = await program.ask('rate');
        tenant.set({ core: 25 });
        // A rested GPU clocks higher, and a step has work on the host too.
        const percent = (100 * (await program.ask('rate'))) / full;
        assert.ok(percent > 15 && percent < 45, `at 25% it keeps ${percent.toFixed(1)}% of its rate`);
      });
    });
  }
});

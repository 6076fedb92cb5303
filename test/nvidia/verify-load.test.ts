import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { LOAD_PROGRAM } from '../../device-plugin/verify/load-program.ts';
import { run } from '../lab/command.ts';
import { condaPackagesAlone } from '../lab/conda.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';
import { useScratch } from '../scratch.ts';
import { attemptHarmlessly, DRIVERS } from './drivers.ts';
import { ptxas } from './toolkit.ts';

const LOAD = join(PROJECT_ROOT, 'dist/native', LOAD_PROGRAM);
/** CUDA 13 has dropped the GPUs before Turing. */
const oldPtxas = async () =>
  join(await condaPackagesAlone('ptxas-12.0', ['cuda-nvcc-tools=12.0']), 'bin/ptxas');

describe('the PTX of `ration verify`', () => {
  const scratch = useScratch();

  for (const [gpus, assembler, targets] of [
    ['Maxwell to Hopper', oldPtxas, [50, 60, 70, 75, 80, 86, 89, 90]],
    ['Turing to Blackwell', ptxas, [75, 80, 90, 100, 120, 121]],
  ]) {
    it(`assembles without a warning for ${gpus}`, async () => {
      const [source, binary] = ['chain.ptx', 'chain.cubin'].map((name) => join(scratch.dir(), name));
      writeFileSync(source, await run([LOAD, '--ptx']));
      const program = await assembler();
      for (const target of targets) {
        await run([program, '--warning-as-error', `--gpu-name=sm_${target}`, '-o', binary, source]);
        assert.match(readFileSync(binary, 'latin1'), /\.text\.chain\0/);
      }
    });
  }
});

describe('the load of `ration verify`', () => {
  for (const { release, install } of DRIVERS) {
    it(`gets its functions from driver ${release}, bare and through the stand-in`, async () => {
      const { whole, share } = await install();
      for (const folder of [whole, share]) {
        // With no GPU to see, it gets as far as cuInit, and the driver names the error.
        const env = { LD_LIBRARY_PATH: folder, CUDA_VISIBLE_DEVICES: '' };
        const { status, stderr } = await attemptHarmlessly([LOAD], { env });
        assert.match(stderr, /^cuInit failed with CUDA_ERROR_\w+$/m);
        assert.equal(status, 1);
      }
    });
  }
});

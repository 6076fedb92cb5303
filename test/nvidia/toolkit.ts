import { join } from 'node:path';
import { condaPackagesAlone } from '../lab/conda.ts';

/** Parts of CUDA 13.2, and the driver that goes with it. */
const cuda13 = () =>
  condaPackagesAlone('cuda-13.2', [
    'cuda-compat-impl=595.45.04',
    ...['nvcc-tools', 'cudart_linux-64', 'cudart-static_linux-64'].map((part) => `cuda-${part}=13.2`),
  ]);

/** The path of NVIDIA's PTX assembler. */
export const ptxas = async () => join(await cuda13(), 'bin/ptxas');

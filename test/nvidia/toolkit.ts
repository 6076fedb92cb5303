import { join } from 'node:path';
import { condaPackagesAlone } from '../lab/conda.ts';

const cudart = (version) => ['cudart', 'cudart-static'].map((part) => `cuda-${part}_linux-64=${version}`);

/** Parts of CUDA 13.2, and the driver that goes with it. */
export const cuda13 = () =>
  condaPackagesAlone('cuda-13.2', ['cuda-compat-impl=595.45.04', 'cuda-nvcc-tools=13.2', ...cudart('13.2')]);

const cuda12 = () => condaPackagesAlone('cudart-12.2', cudart('12.2'));
const librariesOf = async (prefix) => join(await prefix(), 'targets/x86_64-linux/lib');

/** CUDA's runtime libraries: the version as CUDA counts it, and the folder that has both forms. */
export const RUNTIMES = [
  { name: '12.2', version: 12020, soname: 'libcudart.so.12', folder: () => librariesOf(cuda12) },
  { name: '13.2', version: 13020, soname: 'libcudart.so.13', folder: () => librariesOf(cuda13) },
];

/** The path of NVIDIA's PTX assembler. */
export const ptxas = async () => join(await cuda13(), 'bin/ptxas');

import { createHash } from 'node:crypto';
import { chmod, mkdir, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { compile, ledgerPath } from './compile.ts';
import { controlsOf } from './controls.ts';

const MIB = 2 ** 20;
const MAX_GPUS = 16;
/** What the driver keeps for itself on an H100. */
export const RESERVED_BYTES = 480 * MIB;
/** Where a container finds the program that holds fake GPU memory. */
export const HOLDER = '/usr/bin/nvidia-smi';

/** The command that holds `mib` MiB on the container's `gpu`th GPU, `busy` percent of the time, until it is killed. */
export const holdCommand = (mib, gpu = 0, busy = 0) => [HOLDER, '--hold', ...[mib, gpu, busy].map(String)];

/** Reads `2x80Gi` or `1x80Gi,1x16Gi` as a list of GPUs. */
export function parseGpus(text) {
  const sizes = text.split(',').flatMap((group) => {
    const [, count, size, unit] = /^(\d{1,2})x(\d{1,7})(Mi|Gi)$/.exec(group) ?? [];
    const bytes = Number(size) * (unit === 'Gi' ? 1024 * MIB : MIB);
    if (!(bytes > RESERVED_BYTES && bytes <= 2 ** 40)) {
      throw new RangeError(
        `cannot read "${group}" as GPUs: write a count and a size from 1Gi to 1024Gi, as in 2x80Gi`,
      );
    }
    return Array(Number(count)).fill(bytes);
  });
  if (sizes.length > MAX_GPUS)
    throw new RangeError(`cannot fake ${sizes.length} GPUs: the most is ${MAX_GPUS}`);
  return sizes.map((totalBytes, minor) => {
    const hex = createHash('sha256').update(`fake GPU ${minor}`).digest('hex');
    const uuid = hex.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, 'GPU-$1-$2-$3-$4-$5');
    return { uuid, minor, model: `Fake GPU ${Math.round(totalBytes / 2 ** 30)}GB`, totalBytes };
  });
}

async function link(target, path) {
  await rm(path, { force: true });
  await symlink(target, path);
}

/** Builds a fake NVIDIA driver under `dir`, for `--driver-root`. It needs `cc`, and no root. */
export async function buildFakeDriver(dir, gpuList = '2x80Gi', { version = '580.178.04' } = {}) {
  const gpus = parseGpus(gpuList);
  const root = resolve(dir);
  const libraries = join(root, 'usr/lib64');
  const holder = join(root, HOLDER);
  for (const folder of [libraries, dirname(holder), join(root, 'dev')])
    await mkdir(folder, { recursive: true });

  const ledger = ledgerPath(version);
  const lines = gpus.map(
    (gpu) => `${gpu.minor} ${gpu.totalBytes} ${RESERVED_BYTES} ${gpu.uuid} ${gpu.model}\n`,
  );
  await writeFile(join(root, ledger), lines.join(''));
  await chmod(join(root, ledger), 0o644);

  // Only root may make device nodes, and one with NVIDIA's numbers would open a real GPU.
  for (let minor = gpus.length; minor < MAX_GPUS; minor++)
    await rm(join(root, `dev/nvidia${minor}`), { force: true });
  for (const suffix of ['ctl', '-uvm', '-uvm-tools', ...gpus.map((gpu) => gpu.minor)]) {
    await link('/dev/null', join(root, `dev/nvidia${suffix}`));
  }

  const linux = process.platform === 'linux';
  const defines = [`-DDRIVER_VERSION="${version}"`, ...(version === '535.98' ? ['-DWITHOUT_V3'] : [])];
  const nvml = `libnvidia-ml.so.${version}`;
  const soname = linux ? ['-Wl,-soname,libnvidia-ml.so.1,-Bsymbolic', '-ldl'] : [];
  await Promise.all([
    compile(
      join(libraries, nvml),
      { root, version },
      {
        sources: ['nvml.c', 'nvml-events.c', 'nvml-limits.c', 'nvml-links.c'],
        flags: [...defines, '-shared', '-fPIC', ...soname],
      },
    ),
    // Static, because a busybox image has no C library.
    compile(
      holder,
      { root, version },
      { sources: ['nvidia-smi.c'], flags: [...defines, ...(linux ? ['-static'] : [])] },
    ),
  ]);
  await link(nvml, join(libraries, 'libnvidia-ml.so.1'));
  await link('libnvidia-ml.so.1', join(libraries, 'libnvidia-ml.so'));

  return {
    root,
    version,
    gpus,
    holder,
    nvml: join(libraries, nvml),
    ...controlsOf(root),
  };
}

import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { DriverSearch } from '../../shared/node/driver-libraries.ts';
import { readInstallation } from '../../device-plugin/devices/installation.ts';
import { functionsOf } from '../device-plugin/cdi/hook/binaries.ts';
import { readStandIns, StandInFolder } from '../../device-plugin/enforcement/stand-in-folder.ts';
import { attempt } from '../lab/command.ts';
import { debianPackages } from '../lab/debian.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';
import { cuda13 } from './toolkit.ts';

const BUILT = join(PROJECT_ROOT, 'dist/native');

let parent;

/** A new folder that lasts as long as the suite. */
export function suiteFolder() {
  if (!parent) {
    parent = mkdtempSync(join(tmpdir(), 'ration-nvidia-'));
    process.once('exit', () => rmSync(parent, { recursive: true }));
  }
  return mkdtempSync(`${parent}/`);
}

/** The functions that a library defines. */
export const exportsOf = async (file) => functionsOf(file);

/** The functions that the stand-in for a library defines. */
export const wrappedIn = (soname) => exportsOf(join(BUILT, soname));

/** The names with a prefix that the stand-in for a library holds as strings, which is how it looks them up. */
export const namedIn = (soname, prefix) =>
  readFileSync(join(BUILT, soname), 'latin1').match(new RegExp(`(?<=\\0)${prefix}[A-Z]\\w+(?=\\0)`, 'g'));

/** As `attempt`. Run by root, NVIDIA's libraries would load kernel modules and make nodes in the machine's /dev. */
export function attemptHarmlessly(argv, options) {
  const prefix =
    process.getuid() === 0 ? ['setpriv', '--bounding-set=-mknod,-sys_module', '--inh-caps=-all'] : [];
  return attempt([...prefix, ...argv], options);
}

const fromDebian = (name, packages) => async (root) => {
  const unpacked = await debianPackages(name, { suite: 'trixie', area: 'non-free', packages });
  symlinkSync(join(unpacked, 'usr'), join(root, 'usr'));
};

/** cuda-compat has no NVML, by which a driver is found, so it borrows another release's. */
async function fromCompat(root) {
  const libcuda = realpathSync(join(await cuda13(), 'cuda-compat/libcuda.so.1'));
  const folder = join(root, 'usr/lib64');
  mkdirSync(folder, { recursive: true });
  copyFileSync(libcuda, join(folder, basename(libcuda)));
  const { installation } = await WHOLE_DRIVERS[0].install();
  const nvml = basename(libcuda).replace('libcuda', 'libnvidia-ml');
  copyFileSync(installation.libraries.get('libnvidia-ml.so.1'), join(folder, nvml));
}

/** Links stand for a container's mounts, all in one folder. */
function mount(dir, libraries, others = []) {
  mkdirSync(dir);
  for (const [name, file] of libraries) symlinkSync(file, join(dir, name));
  for (const { hostPath, containerPath } of others) symlinkSync(hostPath, join(dir, basename(containerPath)));
  return dir;
}

async function install(unpack) {
  const dir = suiteFolder();
  const root = join(dir, 'root');
  mkdirSync(join(root, 'dev'), { recursive: true });
  for (const node of ['nvidiactl', 'nvidia-uvm']) symlinkSync('/dev/null', join(root, 'dev', node));
  await unpack(root);

  const [location] = (await new DriverSearch({ driverRoot: root }).find()).value;
  if (!location) throw new Error(`no driver was found under ${root}`);
  const installation = await readInstallation(location, location.version, []);
  const standIns = new StandInFolder(join(dir, 'stand-ins'), await readStandIns(BUILT));
  const { libraries, realOnes } = await standIns.over(installation);
  return {
    installation,
    whole: mount(join(dir, 'whole'), installation.libraries),
    share: mount(join(dir, 'share'), libraries, realOnes),
  };
}

/**
 * `cuda` is the newest version that the release runs, as CUDA counts it. `install()` gives the `installation` as the
 * agent finds it, and the folders of libraries that a container gets with a `whole` GPU and with a `share`.
 */
function driver(release, cuda, unpack) {
  let installed;
  return { release, cuda, install: () => (installed ??= install(unpack)) };
}

/** These have their own NVML and nvidia-smi. */
export const WHOLE_DRIVERS = [
  driver(
    535,
    12020,
    fromDebian('nvidia-535', [
      'libnvidia-tesla-535-cuda1',
      'libnvidia-tesla-535-ml1',
      'nvidia-tesla-535-smi',
    ]),
  ),
  driver(550, 12040, fromDebian('nvidia-550', ['libcuda1', 'libnvidia-ml1', 'nvidia-smi'])),
];

export const DRIVERS = [...WHOLE_DRIVERS, driver(595, 13020, fromCompat)];

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { chmodSync, mkdirSync, symlinkSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { readInstallation } from '../../../device-plugin/devices/installation.ts';
import { DEBIAN_LIBRARIES, DriverSearch } from '../../../shared/node/driver-libraries.ts';
import { addLibrary } from '../../images/cuda-compat.ts';
import { useScratch, writeTree } from '../../scratch.ts';

const [VERSION, OTHER] = ['580.178.04', '595.45.04'];
const [NVML, CUDA] = ['libnvidia-ml', 'libcuda'].map((name) => `${name}.so.${VERSION}`);
const MODULE = { 'sys/module/nvidia/version': `${VERSION}\n` };
const ELF_32 = '\x7fELF\x01\x01\x01';

describe("the search for the driver's libraries", () => {
  const scratch = useScratch();

  function host(files, { texts = {}, links = {} } = {}, root = scratch.dir()) {
    writeTree(root, { ...Object.fromEntries(files.map((path) => [path, ''])), ...texts });
    const nodes = { 'dev/nvidiactl': '/dev/null', 'dev/nvidia-uvm': '/dev/null' };
    for (const [path, target] of Object.entries({ ...nodes, ...links })) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      symlinkSync(target, join(root, path));
    }
    return root;
  }

  /** Gives paths below `hostRoot`, as `under` is one. */
  async function search(hostRoot, under, options) {
    const driverRoot = under && join(hostRoot, under);
    const { value, evidence } = await new DriverSearch({ hostRoot, driverRoot, ...options }).find();
    const { libraries = [], programs = [] } = value[0] ? await readInstallation(value[0], VERSION, []) : {};
    const files = [...libraries, ...programs].map(([name, path]) => [name, relative(hostRoot, path)]);
    return {
      tried: value.map(({ nvml }) => relative(hostRoot, nvml)),
      files: Object.fromEntries(files),
      evidence: evidence.replaceAll(hostRoot, ''),
    };
  }

  for (const [layout, libraries, programs, roots] of [
    ['Talos', 'usr/local/lib', 'usr/local/bin', [undefined, '.', 'usr/local', 'usr/local/lib']],
    ['Bottlerocket', 'usr/lib/nvidia/tesla', 'usr/libexec/nvidia/tesla/bin', ['.', 'usr/lib/nvidia/tesla']],
    ['GKE', 'home/kubernetes/bin/nvidia/lib64', 'home/kubernetes/bin/nvidia/bin', [undefined, 'home']],
    ['a folder of its vendor', 'opt/nvidia/580/x/y', 'opt/nvidia/tools', [undefined]],
    ['a driver container of a new kind', 'run/nvidia/driver/a/b/c', 'run/nvidia/driver/d', [undefined]],
    ['no known system', 'srv/gpu/a/b/c/d/e/f/g/h', 'srv/gpu/tools', ['srv/gpu', 'srv']],
  ]) {
    for (const under of roots) {
      it(`finds the layout of ${layout} under ${under ?? 'no given root'}`, async () => {
        const paths = [`${libraries}/${NVML}`, `${libraries}/${CUDA}`, `${programs}/nvidia-smi`];
        const { files } = await search(host(paths), under);
        assert.deepEqual([files['libnvidia-ml.so.1'], files['libcuda.so.1'], files['nvidia-smi']], paths);
      });
    }
  }

  it("follows NixOS's links into its store", async () => {
    const [store, farm] = ['nix/store/a-nvidia-x11/lib', 'nix/store/b-graphics-drivers/lib'];
    const smi = 'nix/store/c-nvidia-x11-bin/bin/nvidia-smi';
    const root = host([`${store}/${NVML}`, `${store}/${CUDA}`, smi], {
      links: {
        'run/opengl-driver': `/${dirname(farm)}`,
        'run/current-system/sw/bin/nvidia-smi': `/${smi}`,
        [`${farm}/libnvidia-ml.so.1`]: `/${store}/${NVML}`,
      },
    });
    const { files } = await search(root);
    assert.deepEqual([files['libcuda.so.1'], files['nvidia-smi']], [`${store}/${CUDA}`, smi]);
  });

  it('finds a folder that only ld.so.conf names, through includes that loop, and says so', async () => {
    const texts = {
      'etc/ld.so.conf': '# libraries\ninclude ld.so.conf.d/*.conf\n',
      'etc/ld.so.conf.d/gpu.conf': 'include /etc/ld.so.conf\n  /srv/gpu/  # ours\n',
      'etc/ld.so.conf.d/old.conf.bak': '/srv/old\n',
    };
    const { tried, evidence } = await search(host([`srv/gpu/${NVML}`, `srv/old/${NVML}`], { texts }));
    assert.deepEqual(tried, [`srv/gpu/${NVML}`]);
    assert.match(evidence, /^\/srv\/gpu has libnvidia-ml.*named by \/etc\/ld.so.conf.d\/gpu.conf/);
  });

  for (const format of ['new', 'compat']) {
    it(`finds a folder that only ldconfig's ${format} cache names`, async () => {
      const root = host(['etc/ld.so.conf']);
      await addLibrary(join(root, 'srv/gpu'), 'libnvidia-ml.so.1', VERSION);
      execFileSync('/sbin/ldconfig', ['-r', root, '-c', format, '/srv/gpu'], { stdio: 'pipe' });
      const { tried, evidence } = await search(root);
      assert.deepEqual(tried, [`srv/gpu/${NVML}`]);
      assert.match(evidence, /named by \/etc\/ld.so.cache/);
    });
  }

  it("tries the loaded module's version first, wherever it is", async () => {
    const paths = [`usr/local/odd/${NVML}`, `run/nvidia/driver/usr/lib64/libnvidia-ml.so.${OTHER}`];
    const { tried, evidence } = await search(host(paths, { texts: MODULE }));
    assert.deepEqual(tried, paths);
    assert.match(evidence, /the kernel module is 580.178.04/);
  });

  it('walks no further than a whole driver while no module is loaded', async () => {
    const [usual, odd] = [`run/nvidia/driver/usr/lib64/${NVML}`, `usr/local/odd/${NVML}`];
    assert.deepEqual((await search(host([usual, odd]))).tried, [usual, odd]);
    assert.deepEqual((await search(host([usual, odd, 'run/nvidia/driver/usr/bin/nvidia-smi']))).tried, [
      usual,
    ]);
  });

  it('takes no stub, cuda-compat or 32-bit copy, though the linker names it', async () => {
    const others = ['usr/local/cuda/lib64/stubs', 'usr/local/cuda/compat/lib', 'usr/lib'];
    const texts = {
      'etc/ld.so.conf': others.map((folder) => `/${folder}\n`).join(''),
      ...Object.fromEntries([NVML, CUDA].map((name) => [`usr/lib/${name}`, ELF_32])),
    };
    const real = [`usr/lib/nvidia/tesla/${NVML}`, `usr/z/${CUDA}`];
    const copies = others.flatMap((folder) => [`${folder}/${NVML}`, `${folder}/${CUDA}`]);
    const { tried, files } = await search(host([...real, ...copies], { texts }));
    assert.deepEqual([...tried, files['libcuda.so.1']], real);
  });

  it("keeps absolute links within a driver container's root", async () => {
    const driver = 'run/nvidia/driver';
    const root = host([`${driver}/real/${NVML}`, `${driver}/real/${CUDA}`, `real/${CUDA}`], {
      links: { [`${driver}/usr/lib64`]: '/real', [`${driver}/real/libcuda.so.1`]: `/usr/lib64/${CUDA}` },
    });
    assert.equal((await search(root)).files['libcuda.so.1'], `${driver}/real/${CUDA}`);
  });

  it("follows a given root's absolute links on the host, where they lead to nothing within it", async () => {
    const libraries = `srv/550/${DEBIAN_LIBRARIES}/nvidia/current`;
    const paths = [
      `${libraries}/${NVML}`,
      `${libraries}/${CUDA}`,
      'srv/550/usr/lib/nvidia/current/nvidia-smi',
    ];
    const { files } = await search(host(paths, { links: { 'driver/usr': '/srv/550/usr' } }), 'driver');
    assert.deepEqual([files['libnvidia-ml.so.1'], files['libcuda.so.1'], files['nvidia-smi']], paths);
  });

  it('never finds a copy that a pod or a user could have written', async () => {
    const folders = [
      ...['var/lib/containerd/1/fs/usr/lib64', 'mnt/disks/a', 'opt/local-path-provisioner/pvc', 'home/a/lib'],
      ...['usr/local/open/lib', 'usr/local/closed/lib', 'usr/local/.state/lib', 'usr/local/kubelet/pods/a'],
    ];
    const root = host(
      folders.map((folder) => `${folder}/${NVML}`),
      { links: { 'usr/link': '../mnt' } },
    );
    chmodSync(join(root, 'usr/local/open'), 0o777);
    chmodSync(join(root, 'usr/local/closed'), 0o700);
    for (const under of [undefined, '.']) assert.deepEqual((await search(root, under)).tried, []);
  });

  for (const [limits, said] of [
    [{ entries: 50, ms: 60_000 }, '50 entries'],
    [{ entries: 1e6, ms: 1 }, '0.001 s'],
  ]) {
    it(`gives up after ${said}, and says so`, async () => {
      const root = host([...Array(500).keys()].map((i) => `usr/${i}/a/b`).concat(`usr/z/z/z/z/${NVML}`));
      const { tried, evidence } = await search(root, '.', { limits });
      assert.deepEqual(tried, []);
      assert.match(evidence, RegExp(`^no libnvidia-ml.*ended after ${said}$`));
      assert.equal((await search(root, '.')).tried.length, 1);
    });
  }

  it("sees through pid 1 what a pod does not mount, and gives the host's paths", async () => {
    const [procRoot, hostRoot] = [scratch.dir(), host([])];
    const seen = join(procRoot, '1/root', hostRoot);
    host([`srv/${NVML}`, `srv/${CUDA}`], { texts: { 'etc/ld.so.conf': '/srv\n' } }, seen);
    const { tried, files } = await search(hostRoot, undefined, { procRoot });
    assert.deepEqual(
      [join(hostRoot, tried[0]), files['libcuda.so.1']],
      [`${seen}/srv/${NVML}`, `srv/${CUDA}`],
    );
  });
});

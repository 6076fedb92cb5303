import assert from 'node:assert/strict';
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { readInstallation } from '../../../device-plugin/devices/installation.ts';
import { DriverSearch } from '../../../shared/node/driver-libraries.ts';
import { useScratch, writeTree } from '../../scratch.ts';

const VERSION = '580.178.04';
const DEBIAN = `usr/lib/${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`;
const GPUS = [{ uuid: 'GPU-a', minor: 3, brand: 5 }];
const locate = async (hostRoot) => (await new DriverSearch({ hostRoot }).find()).value;

describe("the NVIDIA driver's files", () => {
  const scratch = useScratch();

  function host(files, { dev = 'dev', links = {}, texts = {} } = {}) {
    const root = scratch.dir();
    writeTree(root, { ...Object.fromEntries(files.map((path) => [path, ''])), ...texts });
    mkdirSync(join(root, dev), { recursive: true });
    for (const node of ['nvidiactl', 'nvidia-uvm', 'nvidia3'])
      symlinkSync('/dev/null', join(root, dev, node));
    for (const [path, target] of Object.entries(links)) symlinkSync(target, join(root, path));
    return root;
  }

  async function find(root) {
    const [location] = await locate(root);
    const installation = await readInstallation(location, VERSION, GPUS);
    const files = Object.fromEntries(
      [...installation.libraries, ...installation.programs].map(([name, path]) => [
        name,
        relative(root, path),
      ]),
    );
    return { ...installation, files };
  }

  for (const [layout, libraries, programs, dev] of [
    ['Ubuntu', DEBIAN, 'usr/bin', 'dev'],
    ['Debian', `${DEBIAN}/nvidia/current`, 'usr/lib/nvidia/current', 'dev'],
    ["Debian 12's Tesla driver", `${DEBIAN}/nvidia/tesla`, 'usr/lib/nvidia/tesla', 'dev'],
    ["Debian 13's Tesla driver", `${DEBIAN}/nvidia/tesla-535`, 'usr/lib/nvidia/tesla-535', 'dev'],
    ['Red Hat', 'usr/lib64', 'usr/bin', 'dev'],
    ['Talos', 'usr/local/lib', 'usr/local/bin', 'dev'],
    ['Talos with its glibc extension', 'usr/local/glibc/usr/lib', 'usr/local/bin', 'dev'],
    ['Bottlerocket', 'usr/lib/nvidia/tesla', 'usr/libexec/nvidia/tesla/bin', 'dev'],
    ['GKE', 'home/kubernetes/bin/nvidia/lib64', 'home/kubernetes/bin/nvidia/bin', 'dev'],
    [
      'a driver container',
      `run/nvidia/driver/${DEBIAN}`,
      'run/nvidia/driver/usr/bin',
      'run/nvidia/driver/dev',
    ],
  ]) {
    it(`are found in the layout of ${layout}`, async () => {
      const paths = [`${libraries}/libnvidia-ml.so.${VERSION}`, `${programs}/nvidia-smi`];
      const { files, gpuDevices } = await find(host(paths, { dev }));
      assert.deepEqual([files['libnvidia-ml.so.1'], files['nvidia-smi']], paths);
      assert.deepEqual(gpuDevices.get('GPU-a'), { hostPath: '/dev/null', containerPath: '/dev/nvidia3' });
    });
  }

  it('are chosen by version, with their links, and without 32-bit or stale copies', async () => {
    const cuda = `usr/lib64/libcuda.so.${VERSION}`;
    const wanted = [cuda, `usr/lib64/libnvidia-ml.so.${VERSION}`, `usr/lib64/libnvidia-novel.so.${VERSION}`];
    const unwanted = [
      'usr/lib64/libcuda.so.570.1',
      'usr/lib64/libc.so.6',
      `usr/lib/libnvidia-ml.so.${VERSION}`,
    ];
    const links = {
      'usr/lib64/libcuda.so.1': `/usr/lib64/libcuda.so.${VERSION}`,
      'usr/lib64/libcuda.so': 'libcuda.so.1',
      'usr/lib64/libnvidia-novel.so': 'libnvidia-novel.so',
    };
    const { files } = await find(host([...wanted, ...unwanted], { links }));
    const own = Object.fromEntries(wanted.map((path) => [basename(path), path]));
    const nvml = { 'libnvidia-ml.so.1': wanted[1], 'libnvidia-ml.so': wanted[1] };
    assert.deepEqual(files, { ...own, ...nvml, 'libcuda.so.1': cuda, 'libcuda.so': cuda });
  });

  it("include the compiler for older GPUs, whose name lacks the driver's version", async () => {
    const compiler = 'usr/lib64/libnvidia-nvvm70.so.4';
    const others = [`usr/lib64/libnvidia-ml.so.${VERSION}`, 'usr/lib64/libnvidia-container.so.1'];
    const { files } = await find(host([compiler, ...others]));
    assert.deepEqual(
      [files['libnvidia-nvvm70.so.4'], files['libnvidia-container.so.1']],
      [compiler, undefined],
    );
  });

  it('have the names that programs and -lcuda ask for, on a node with no such links', async () => {
    const cuda = `usr/lib64/libcuda.so.${VERSION}`;
    const { files } = await find(host([cuda, `usr/lib64/libnvidia-ml.so.${VERSION}`]));
    assert.deepEqual([files['libcuda.so.1'], files['libcuda.so']], [cuda, cuda]);
  });

  it("take a driver container's nvidia-smi from within it, though it is an absolute link", async () => {
    const driver = 'run/nvidia/driver';
    const program = `${driver}/usr/lib/nvidia/current/nvidia-smi`;
    const root = host(
      [`${driver}/usr/lib64/libnvidia-ml.so.${VERSION}`, `${driver}/usr/bin/other`, program],
      {
        links: { [`${driver}/usr/bin/nvidia-smi`]: '/bin/sh' },
      },
    );
    assert.equal((await find(root)).files['nvidia-smi'], program);
  });

  it('are tried newest first when an upgrade has left several versions', async () => {
    const root = host(['usr/lib64/libnvidia-ml.so.95.1', `usr/lib64/libnvidia-ml.so.${VERSION}`]);
    const names = (await locate(root)).map(({ nvml }) => basename(nvml));
    assert.deepEqual(names, [`libnvidia-ml.so.${VERSION}`, 'libnvidia-ml.so.95.1']);
  });

  it("are kept apart when several of Debian's drivers are installed, and each is tried", async () => {
    const flavours = { current: '550.163.01', 'tesla-580': VERSION, 'tesla-535': '535.274.02' };
    const filesOf = ([flavour, version]) => [
      `${DEBIAN}/nvidia/${flavour}/libnvidia-ml.so.${version}`,
      `${DEBIAN}/libnvidia-gpucomp.so.${version}`,
      `usr/lib/nvidia/${flavour}/nvidia-smi`,
    ];
    const root = host(Object.entries(flavours).flatMap(filesOf));
    const tried = (await locate(root)).map(({ nvml }) => basename(dirname(nvml)));
    assert.deepEqual(tried, ['tesla-580', 'current', 'tesla-535']);
    assert.deepEqual([...new Set(Object.values((await find(root)).files))], filesOf(['tesla-580', VERSION]));
  });

  it("come with the driver's version and each GPU's brand", async () => {
    const { version, brands } = await find(host([`usr/lib64/libnvidia-ml.so.${VERSION}`]));
    assert.deepEqual([version, [...brands]], [VERSION, [['GPU-a', 5]]]);
  });

  describe('for graphics', () => {
    const SONAMES = [
      'libnvidia-ml.so.1',
      'libnvidia-opencl.so.1',
      'libGLX_nvidia.so.0',
      'libEGL_nvidia.so.0',
    ];
    const OPENCL = '/etc/OpenCL/vendors/nvidia.icd';
    const VULKAN = '/etc/vulkan/icd.d/nvidia_icd.json';
    const EGL = '/usr/share/glvnd/egl_vendor.d/10_nvidia.json';
    const OPTIX = '/usr/share/nvidia/nvoptix.bin';
    const manifest = (path) => `{ "ICD" : { "library_path" : "${path}", "api_version": "1.4.312" } }`;

    /** Gives each file as its path on the node, or as its content. */
    async function graphics(folder, texts, { sonames = SONAMES, links = {} } = {}) {
      const versioned = (soname) => soname.replace(/\d+$/, VERSION);
      const ofSonames = Object.fromEntries(sonames.map((name) => [`${folder}/${name}`, versioned(name)]));
      const libraries = sonames.map((name) => `${folder}/${versioned(name)}`);
      const root = host(libraries, { texts, links: { ...ofSonames, ...links } });
      const found = (await find(root)).graphics;
      const files = [...found.files].map(([path, file]) => [
        path,
        file.content ?? relative(root, file.hostPath),
      ]);
      return { ...found, files: Object.fromEntries(files) };
    }

    it("are found in Debian's layout, and others' manifests are not", async () => {
      const own = {
        [OPENCL]: 'etc/OpenCL/vendors/nvidia.icd',
        [VULKAN]: 'usr/share/vulkan/icd.d/nvidia_icd.json',
        '/etc/vulkan/implicit_layer.d/nvidia_layers.json':
          'usr/share/vulkan/implicit_layer.d/nvidia_layers.json',
        [EGL]: EGL.slice(1),
        '/usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json':
          'usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json',
        [OPTIX]: `${DEBIAN}/nvidia/current/nvoptix.bin`,
      };
      const libraries = [
        'libGLX_nvidia.so.0',
        'libGLX_nvidia.so.0',
        'libEGL_nvidia.so.0',
        'libnvidia-egl-gbm.so.1',
      ];
      const contents = ['libnvidia-opencl.so.1\n', ...libraries.map(manifest), ''];
      const texts = {
        ...Object.fromEntries(Object.values(own).map((path, index) => [path, contents[index]])),
        [`${DEBIAN}/libnvidia-egl-gbm.so.1.1.2`]: '',
        'usr/share/vulkan/icd.d/nvidia_icd.i686.json': manifest('/usr/lib/libGLX_nvidia.so.0'),
        'usr/share/glvnd/egl_vendor.d/50_mesa.json': manifest('libEGL_mesa.so.0'),
        'usr/share/egl/egl_external_platform.d/10_nvidia_wayland.json': manifest(
          'libnvidia-egl-wayland.so.1',
        ),
      };
      const links = {
        [`${DEBIAN}/libnvidia-egl-gbm.so.1`]: 'libnvidia-egl-gbm.so.1.1.2',
        'dev/nvidia-modeset': '/dev/null',
      };
      const found = await graphics(`${DEBIAN}/nvidia/current`, texts, { links });
      assert.deepEqual(found.files, own);
      assert.deepEqual([...found.libraries.keys()], ['libnvidia-egl-gbm.so.1']);
      assert.deepEqual(found.devices, [{ hostPath: '/dev/null', containerPath: '/dev/nvidia-modeset' }]);
    });

    for (const share of ['share/', '']) {
      it(`are found in GKE's ${share}vulkan, and lose a folder that only the node has`, async () => {
        const root = 'home/kubernetes/bin/nvidia';
        const egl = `${root}/share/glvnd/egl_vendor.d/10_nvidia.json`;
        const { files } = await graphics(`${root}/lib64`, {
          [`${root}/${share}vulkan/icd.d/nvidia_icd.json`]: manifest(
            '/usr/local/nvidia/lib64/libGLX_nvidia.so.0',
          ),
          [egl]: manifest('libEGL_nvidia.so.0'),
          [`${root}/share/nvidia/nvoptix.bin`]: '',
        });
        assert.deepEqual(
          [files[VULKAN], files[EGL], files[OPTIX]],
          [manifest('libGLX_nvidia.so.0'), egl, `${root}/share/nvidia/nvoptix.bin`],
        );
      });
    }

    it('are made up for the libraries that a node has, if it shows none that can be used', async () => {
      const texts = { [EGL.slice(1)]: 'x'.repeat(2 ** 17) };
      const { files, devices } = await graphics('usr/lib64', texts);
      assert.deepEqual(
        [files[OPENCL], ...[VULKAN, EGL].map((path) => JSON.parse(files[path]).ICD.library_path), devices],
        ['libnvidia-opencl.so.1\n', 'libGLX_nvidia.so.0', 'libEGL_nvidia.so.0', []],
      );
      assert.deepEqual((await graphics('usr/lib64', texts, { sonames: SONAMES.slice(0, 1) })).files, {});
    });
  });

  it('are refused, with the command that makes it, when a device node is missing', async () => {
    const root = host([`usr/lib64/libnvidia-ml.so.${VERSION}`]);
    rmSync(join(root, 'dev/nvidia-uvm'));
    await assert.rejects(find(root), /dev\/nvidia-uvm is missing; run `nvidia-modprobe -u -c 0`/);
  });
});

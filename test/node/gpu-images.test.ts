import assert from 'node:assert/strict';
import { chmodSync, copyFileSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DEBIAN_LIBRARIES } from '../../shared/node/driver-libraries.ts';
import { cc } from '../cc.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda, CONTEXT_MIB } from '../fake-driver/cuda.ts';
import { buildCudaHolder } from '../gpu/cuda-holder.ts';
import {
  addCompat,
  addJitCompiler,
  addLibrary,
  NOTE,
  noteSource,
  REAL_COMPAT_VERSION,
  realCompat,
} from '../images/cuda-compat.ts';
import {
  APP_LIBRARIES,
  COMPAT_LIBCUDA,
  DEBIAN_IMAGE,
  EL8_IMAGE,
  LOADER,
  portableFlags,
} from '../images/glibc.ts';
import { Lab } from '../lab/lab.ts';
import { writeTree } from '../scratch.ts';
import { restartContainerd, withoutCdi } from './containerd-settings.ts';

const OUR_LIBCUDA = '/usr/lib/kube-ration/libcuda.so.1';
const STAND_IN = '/usr/lib/kube-ration/real/libcuda.stand-in.so';
const HOLDER = '/mnt/programs/cuda-hold';
const REPORTER = '/mnt/programs/cuda-report';
const COMPAT = dirname(COMPAT_LIBCUDA);
const MULTIARCH = `/${DEBIAN_LIBRARIES}`;
const [NEWER, OLDER] = ['595.45.04', '550.54.15'];
const LOCKED = { runAsUser: 1000, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } };
const FAKE_JIT = new URL('../images/fake-jit.c', import.meta.url);
const EGL_MANIFEST = '{ "ICD": { "library_path": "libEGL_nvidia.so.0" } }';
const IMAGES = { Debian: DEBIAN_IMAGE, 'Enterprise Linux 8': EL8_IMAGE };

describe('CUDA in plain glibc images, with no container toolkit', () => {
  let lab, agent, namespace, driver, programs, flags;

  const start = (containers) =>
    lab.startPod({
      namespace,
      containers,
      volumes: { programs: { hostPath: { path: programs } }, work: { emptyDir: {} } },
    });
  const cached = async (pod, container) =>
    (await lab.exec(pod, container, ['ldconfig', '-p'])).match(/(?<==> )\S+/g);
  /** Links a shared object that calls `name`, and gives the files that it loads. */
  const linked = async (pod, container, name, ...args) => {
    const script = 'ld -shared --no-undefined --as-needed --fatal-warnings -o "$@" && $0 --list "$1"';
    const argv = [
      'sh',
      '-c',
      script,
      LOADER,
      `/mnt/work/${container}.so`,
      `/mnt/programs/${name}.o`,
      ...args,
    ];
    return (await lab.exec(pod, container, argv)).match(/(?<==> )\S+/g);
  };
  const libcudas = (paths) => paths.filter((path) => path.endsWith('/libcuda.so.1'));

  before(async () => {
    lab = Lab.current();
    flags = await portableFlags();
    driver = await buildFakeDriver(join(lab.scratch, 'cuda-driver'), '3x80Gi');
    await addFakeCuda(driver, [...flags, FAKE_JIT]);
    const libraries = join(driver.root, 'usr/lib64');
    await addJitCompiler(libraries, driver.version);
    for (const soname of ['libnvidia-opencl.so.1', 'libGLX_nvidia.so.0', 'libEGL_nvidia.so.0'])
      await addLibrary(libraries, soname, driver.version);
    writeTree(driver.root, {
      'share/glvnd/egl_vendor.d/10_nvidia.json': EGL_MANIFEST,
      'share/vulkan/icd.d/nvidia_icd.json': '{ "ICD": { "library_path": "/on/node/libGLX_nvidia.so.0" } }',
      'usr/share/nvidia/nvoptix.bin': 'weights',
    });
    symlinkSync('/dev/null', join(driver.root, 'dev/nvidia-modeset'));

    programs = dirname(await buildCudaHolder(join(lab.scratch, 'cuda-programs'), flags));
    await cc(join(programs, 'cuda-report'), [
      ...flags,
      new URL('../images/cuda-report.c', import.meta.url),
      '-ldl',
    ]);
    // None of these is wrapped.
    for (const name of ['cuDriverGetVersion', 'nvmlInit_v2', 'cuOnlyInCompat']) {
      writeTree(programs, { [`${name}.c`]: `int ${name}(void);\nint call(void) { return ${name}(); }\n` });
      await cc(join(programs, `${name}.o`), ['-c', '-fPIC', join(programs, `${name}.c`)]);
    }
    chmodSync(programs, 0o755);

    agent = await lab.startAgent('gpu', ['--driver-root', driver.root]);
    for (const image of Object.values(IMAGES)) await image.load(lab);
    await agent.ready();
    namespace = await lab.namespace();
  });
  after(async () => {
    await namespace?.delete();
    await eventually(
      async () => assert.doesNotMatch(await lab.run(['ls', '/var/run/cdi']), /kube-ration/),
      lab.patience,
    );
    await agent?.stop();
  });

  it('keeps the agent up and not ready, saying why, until there is a driver and CDI', async () => {
    const readiness = (check) =>
      agent.until('say so', async () => check(await (await fetch(`${agent.url}/readyz`)).text()));
    await agent.stop();
    renameSync(driver.root, `${driver.root}.away`);
    try {
      await restartContainerd(lab, withoutCdi);
      await agent.start();
      await readiness((text) =>
        [/install the NVIDIA driver/, /enable_cdi = true/].forEach((each) => assert.match(text, each)),
      );
    } finally {
      renameSync(`${driver.root}.away`, driver.root);
      await restartContainerd(lab);
    }
    await agent.ready();
  });

  for (const [name, { tag: image }] of Object.entries(IMAGES)) {
    describe(name, () => {
      let pod;

      before(async () => {
        pod = await start([
          {
            name: 'locked',
            image,
            limits: gpu(10, 4),
            securityContext: LOCKED,
            command: ['env', '-i', HOLDER, '100'],
          },
          { name: 'root', image, limits: gpu(10, 4) },
          { name: 'no-gpu', image },
        ]);
      });

      after(() => lab.delete(pod));

      it("loads the driver's libcuda with an empty environment, as non-root, on a read-only root", async () => {
        const line = await eventually(
          async () => (await lab.logs(pod, 'locked')) || assert.fail('it printed nothing'),
          lab.patience,
        );
        const uuid = (await lab.exec(pod, 'locked', ['sh', '-c', 'echo $RATION_GPU_UUIDS'])).trim();
        assert.equal(line, `holding 100 MiB on ${uuid} with ${STAND_IN}\n`);
        assert.equal(await lab.exec(pod, 'locked', ['cat', '/proc/1/environ']), '');
        assert.equal(await lab.exec(pod, 'locked', ['id', '-u']), '1000\n');
        await assert.rejects(lab.exec(pod, 'locked', ['touch', '/etc/file']), /Read-only file system/);

        const { stdout } = await lab.ration(['status', '--state-dir', agent.stateDir, '-o', 'json']);
        const { tenants } = JSON.parse(stdout).agents[0].status.gpus.find((each) => each.uuid === uuid);
        const tenant = tenants.find(
          (each) => each.podUid === pod.metadata.uid && each.container === 'locked',
        );
        assert.equal(tenant.memoryUsedBytes, (100 + CONTEXT_MIB) * 2 ** 20);
      });

      it("lists it ahead of the image's own in ldconfig -p, and drops nothing", async () => {
        const [before, after] = [await cached(pod, 'no-gpu'), await cached(pod, 'locked')];
        assert.deepEqual(libcudas(before), [COMPAT_LIBCUDA]);
        assert.deepEqual(libcudas(after), [OUR_LIBCUDA, COMPAT_LIBCUDA]);
        assert.deepEqual(
          after.filter((path) => dirname(path) !== dirname(OUR_LIBCUDA)),
          before,
        );
      });

      it("still resolves a library that only the image's cache knows", async () => {
        const [app, needed] = APP_LIBRARIES;
        assert.match(await lab.exec(pod, 'locked', [LOADER, '--list', app]), new RegExp(`=> ${needed} `));
      });

      it('stays first after the container runs ldconfig, as a package manager does', async () => {
        await lab.exec(pod, 'root', ['ldconfig']);
        assert.deepEqual(libcudas(await cached(pod, 'root')).slice(0, 2), [OUR_LIBCUDA, COMPAT_LIBCUDA]);
        assert.match(await lab.exec(pod, 'root', [HOLDER, '1', '--exit']), new RegExp(`with ${STAND_IN}`));
      });

      if (image === DEBIAN_IMAGE.tag) {
        it('links by -l, by soname and by path under --as-needed, also after ldconfig', async () => {
          await lab.exec(pod, 'root', ['ldconfig']);
          for (const [name, library] of [
            ['cuDriverGetVersion', 'cuda'],
            ['nvmlInit_v2', 'nvidia-ml'],
          ]) {
            const soname = `lib${library}.so.1`;
            for (const [container, ...args] of [
              ['locked', `-l${library}`],
              ['locked', `-l:${soname}`],
              ['locked', `${MULTIARCH}/${soname}`],
              ['root', `-L${dirname(OUR_LIBCUDA)}`, `-l:${soname}`],
            ]) {
              const loaded = await linked(pod, container, name, ...args);
              assert.ok(loaded.includes(STAND_IN.replace('cuda', library)), `${args}: ${loaded}`);
            }
          }
        });
      } else {
        it("has the library for -lcuda where Red Hat's linker and Triton look", async () => {
          for (const folder of ['/usr/lib64', dirname(OUR_LIBCUDA)])
            assert.match(
              await lab.exec(pod, 'locked', [LOADER, '--list', `${folder}/libcuda.so`]),
              /libc\.so\.6/,
            );
        });
      }
    });
  }

  describe('with cuda-compat', () => {
    const AS_SHARE = { first: STAND_IN, mib: 1024, of8Gi: 2 };
    let pod, fakeCompat;

    /** Starts the image as a share, as a share that is root, and with a whole GPU. */
    async function startAll(image) {
      pod = await start([
        { name: 'share', image, limits: gpu(25, 4), securityContext: LOCKED },
        { name: 'root', image, limits: gpu(25, 4) },
        { name: 'whole', image, limits: gpu(100), securityContext: LOCKED },
      ]);
    }
    const report = async (container, script = '', ...args) =>
      JSON.parse(await lab.exec(pod, container, ['sh', '-c', `${script}\n"$@"`, 'sh', REPORTER, ...args]));
    async function assertHeld(container, script, wanted) {
      const { percent, first, mib, of8Gi, driver, jit } = await report(container, script);
      assert.deepEqual({ first, mib, of8Gi, driver, jit }, { ...AS_SHARE, ...wanted }, script);
      assert.ok(percent <= 35, `it got ${percent}% of the GPU after "${script}"`);
    }
    async function assertWhole(script, wanted) {
      const { first, of8Gi, driver, jit } = await report('whole', script);
      assert.deepEqual({ first, of8Gi, driver, jit }, { first: wanted.driver, of8Gi: 0, ...wanted }, script);
    }
    /** Makes `folder` the image's only cuda-compat, with a libcuda that works. */
    async function addNewer(root, folder) {
      rmSync(join(root, 'usr/local/cuda'), { recursive: true });
      await addCompat(join(root, folder), NEWER);
      copyFileSync(fakeCompat, join(root, folder, `libcuda.so.${NEWER}`));
      return { driver: `${folder}/libcuda.so.${NEWER}`, jit: NEWER };
    }

    before(async () => {
      const root = join(lab.scratch, 'fake-compat');
      writeTree(root, { 'usr/lib64/more.c': `${noteSource(NOTE)} int cuOnlyInCompat(void) { return 0; }` });
      fakeCompat = await addFakeCuda({ ...driver, root }, [
        ...flags,
        FAKE_JIT,
        join(root, 'usr/lib64/more.c'),
      ]);
    });

    describe('that is newer than the driver', () => {
      let ofImage;

      before(async () => {
        const image = await DEBIAN_IMAGE.derive(lab, 'newer', async (root) => {
          ofImage = await addNewer(root, '/usr/local/cuda-13.2/compat');
          writeTree(root, { 'etc/OpenCL/vendors/nvidia.icd': 'libnvidia-opencl.so.1\n' });
          symlinkSync('/usr/local/cuda-13.2', join(root, 'usr/local/cuda'));
        });
        await startAll(image);
      });
      after(() => lab.delete(pod));

      it('runs a whole GPU through it', () => assertWhole('', ofImage));

      it('runs a share through it, capped and paced, wherever a start script points LD_LIBRARY_PATH', async () => {
        for (const path of ['', COMPAT, MULTIARCH])
          await assertHeld('share', path && `export LD_LIBRARY_PATH=${path}`, ofImage);
      });

      it('still does after ldconfig has been run on its folder', async () => {
        await assertHeld('root', `ldconfig ${COMPAT}`, ofImage);
        await assertHeld('root', `export LD_LIBRARY_PATH=${COMPAT}`, ofImage);
      });

      it("lets a share link a function that the node's driver lacks", async () => {
        for (const folder of [COMPAT, dirname(OUR_LIBCUDA)])
          assert.ok(
            (await linked(pod, 'share', 'cuOnlyInCompat', `-L${folder}`, '-lcuda')).includes(STAND_IN),
          );
      });

      it("gives OpenCL to a whole GPU, and not to a share, though the image has NVIDIA's ICD file", async () => {
        const loads = (container) => report(container, 'set -- $1 $(cat /etc/OpenCL/vendors/nvidia.icd)');
        assert.deepEqual([await loads('whole'), await loads('share')], [true, false]);
        const files = await lab.exec(pod, 'share', ['ls', '-R', '/usr/lib', '/usr/lib64']);
        assert.doesNotMatch(files, /libnvidia-opencl/);
      });

      it('gives Vulkan, EGL, OptiX and modeset to a whole GPU, and not to a share', async () => {
        const paths = [
          '/etc/vulkan/icd.d/nvidia_icd.json',
          '/usr/share/glvnd/egl_vendor.d/10_nvidia.json',
          '/usr/share/nvidia/nvoptix.bin',
          '/dev/nvidia-modeset',
        ];
        const [vulkan, egl, ...others] = await Promise.all(
          paths.map((path) => lab.exec(pod, 'whole', ['cat', path])),
        );
        assert.deepEqual([egl, ...others], [EGL_MANIFEST, 'weights', '']);
        for (const manifest of [vulkan, egl])
          assert.equal(await report('whole', '', JSON.parse(manifest).ICD.library_path), true);
        const present = [
          'sh',
          '-c',
          'for path; do if [ -e $path ]; then echo $path; fi; done',
          'sh',
          ...paths,
        ];
        assert.equal(await lab.exec(pod, 'share', present), '');
      });
    });

    describe('in other forms', () => {
      const onPath = [`LD_LIBRARY_PATH=${COMPAT}`];
      const ofNode = (file) => ({ driver: file, jit: driver.version });
      afterEach(() => lab.delete(pod));

      it("runs on the node's driver if an older one is on the image's LD_LIBRARY_PATH", async () => {
        const addOlder = (root) => (rmSync(join(root, COMPAT_LIBCUDA)), addCompat(join(root, COMPAT), OLDER));
        await startAll(await EL8_IMAGE.derive(lab, 'older', addOlder, onPath));
        await assertWhole('', ofNode('/usr/lib64/libcuda.so.1'));
        const real = ofNode('/usr/lib/kube-ration/real/libcuda.real.so');
        await assertHeld('share', '', real);
        await assertHeld('root', `ldconfig ${COMPAT}`, real);
      });

      it("uses one that the image has linked into /usr/lib64, where the node's is mounted", async () => {
        const linkIn = async (root) => {
          await addNewer(root, COMPAT);
          symlinkSync(`${COMPAT}/libcuda.so`, join(root, 'usr/lib64/libcuda.so'));
        };
        await startAll(await EL8_IMAGE.derive(lab, 'linked', linkIn, onPath));
        const kept = { driver: `/usr/lib/kube-ration/real/compat/kept-libcuda.so.${NEWER}`, jit: NEWER };
        await assertWhole('', kept);
        await assertHeld('share', '', kept);
      });

      it("loads NVIDIA's own, laid out as in NGC's images", async () => {
        const file = `${COMPAT}/lib.real/libcuda.so.${REAL_COMPAT_VERSION}`;
        const addReal = async (root) => {
          rmSync(join(root, COMPAT_LIBCUDA));
          mkdirSync(join(root, dirname(file)));
          copyFileSync(join(await realCompat(), 'libcuda.so.1'), join(root, file));
          symlinkSync(file, join(root, dirname(file), 'libcuda.so.1'));
        };
        await startAll(await DEBIAN_IMAGE.derive(lab, 'real', addReal, [`LD_LIBRARY_PATH=${COMPAT}/lib`]));
        const wanted = { version: 13020, driver: file };
        assert.deepEqual(await report('whole', '', '--version'), { ...wanted, first: file });
        for (const [container, script] of [
          ['share', ''],
          ['root', `/busybox/busybox ln -s lib.real ${COMPAT}/lib`],
        ])
          assert.deepEqual(await report(container, script, '--version'), { ...wanted, first: STAND_IN });
      });
    });
  });
});

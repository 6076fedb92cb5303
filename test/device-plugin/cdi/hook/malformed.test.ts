import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { HOOK_DEFINES } from '../../../../device-plugin/cdi/hook-program.ts';
import { cachedCc } from '../../../cc.ts';
import { damaged, forAll, textOf } from '../../../fuzz/fuzz.ts';
import { addCompat, addLibrary, NOTE, noteSource } from '../../../images/cuda-compat.ts';
import { writeTree } from '../../../scratch.ts';
import { cacheOf, pathsInCache } from './binaries.ts';
import { DRIVER, useLinkerHook } from './hooked-container.ts';

const SOURCES = fileURLToPath(new URL('../../../../device-plugin/cdi/hook', import.meta.url));
const SANITIZERS = [
  '-O0',
  '-fsanitize=address,undefined',
  '-fno-sanitize-recover=all',
  '-static-libasan',
  '-static-libubsan',
];
const [OURS, COMPAT, NEWER] = ['/usr/lib/kube-ration/libcuda.so.1', 'usr/local/cuda/compat', '595.45.04'];

// A fault that a sanitizer finds ends the hook with a failure, on which `create` throws.
describe('the linker hook, under ASan and UBSan', function () {
  this.timeout(300_000);
  const rig = useLinkerHook();
  let program;
  before(async () => {
    const files = readdirSync(SOURCES).filter((name) => name.endsWith('.c'));
    program = await cachedCc(
      files.map((name) => join(SOURCES, name)),
      [...SANITIZERS, ...HOOK_DEFINES],
    );
  });

  async function container(options) {
    const made = await rig.container({
      confinement: { libraries: DRIVER.libraries, mounts: [] },
      ...options,
    });
    const empty = () =>
      readdirSync(made.root).forEach((name) => rmSync(join(made.root, name), { recursive: true }));
    return { ...made, empty, create: (input) => made.create(input, program) };
  }

  it("refuses an image's damaged cache, or writes one that has the driver", async () => {
    const { root, create, cached } = await container();
    // As ldconfig wrote it before glibc 2.32: an older table, and then one with all that the hook writes.
    writeTree(root, { 'etc/ld.so.cache': cacheOf(['/a/libz10.so.1', '/b/libcuda.so.1']) });
    create();
    const table = readFileSync(join(root, 'etc/ld.so.cache'));
    table.writeUInt32LE(table.readUInt32LE(32) + 16, 32);
    // Its list of subfolders, which was empty, now has the second entry's name.
    table.writeUInt32LE(16 + 48 + 24 + 4, table.length - 8);
    table.writeUInt32LE(4, table.length - 4);
    const sample = Buffer.concat([Buffer.from('ld.so-1.7.0'.padEnd(16, '\0')), table]);
    const outcomes = new Set();
    await forAll(damaged(sample), (file) => {
      writeTree(root, { 'etc/ld.so.cache': file });
      const error = create();
      outcomes.add(error === undefined);
      if (error) assert.match(error, /^cannot read the image's .*: (it|its|a name) [ -~]+\n$/);
      else assert.ok(cached().includes(OURS));
    });
    assert.equal(outcomes.size, 2);
  });

  it("uses an image's damaged libcuda, or says why not", async () => {
    const source = `${noteSource(NOTE)} int cuInit(void) { return 0; }`;
    const sample = readFileSync(await addLibrary(rig.scratch.dir(), 'libcuda.so.1', NEWER, source));
    // Most of the file is padding, so damage goes to the symbols, the note or the sections' table.
    const parts = [0, sample.indexOf('NVIDIA') - 12, sample.readUInt32LE(40)];
    const files = parts.map((start, index) =>
      damaged(sample.subarray(start), [1024, 128, sample.length - start][index]).map((rest) =>
        Buffer.concat([sample.subarray(0, start), rest]),
      ),
    );
    const { root, empty, create, report } = await container({
      driver: { ...DRIVER, brands: new Map([['GPU-a', 14]]) },
    });
    const outcomes = new Set();
    await forAll(fc.oneof(...files), (file) => {
      empty();
      writeTree(root, { [`${COMPAT}/libcuda.so.${NEWER}`]: file });
      assert.equal(create(), undefined);
      outcomes.add(/^(using \S+|not using \S+ its?) ?[ -~]*\n$/.exec(report())[1].split(' ')[0]);
    });
    assert.equal(outcomes.size, 2);
  });

  it('reads any configuration as JSON does, or refuses it', async () => {
    const { bundle, root, empty, create } = await container();
    const pieces = [
      '"',
      '\\u00e9',
      '\\ud83d',
      '\\u12',
      '\\n',
      '[',
      ']',
      '{',
      '}',
      ':',
      ',',
      '/',
      '..',
      '1e9',
      'null',
    ];
    const around = (value) =>
      `{"x":${value},"process":{"env":["CUDA_HOME=${value}"]},"root":{"path":"rootfs"}}`;
    const json = fc.json().map((value) => around(value).replace(`CUDA_HOME=${value}`, ''));
    await forAll(fc.oneof(textOf(...pieces).map(around), json, fc.constant('['.repeat(1e6))), (config) => {
      empty();
      writeTree(bundle, { 'config.json': config });
      const error = create();
      if (error) {
        assert.equal(error, 'the runtime gave no root.path\n');
        assert.throws(() => JSON.parse(config));
      } else assert.deepEqual(pathsInCache(readFileSync(join(root, 'etc/ld.so.cache'))), [OURS]);
    });
  });

  it('changes nothing outside the root, whatever links and FIFOs are in its way', async () => {
    const { bundle, root, empty, create } = await container({ env: ['LD_LIBRARY_PATH=/a:../outside'] });
    const outside = join(bundle, 'outside');
    await addCompat(outside, NEWER);
    writeTree(outside, { 'ld.so.cache': cacheOf([]) });
    const state = () =>
      ['.', ...readdirSync(outside)].map((name) => [
        name,
        lstatSync(join(outside, name), { bigint: true }).ctimeNs,
      ]);
    const [before, beside] = [state(), readdirSync(bundle)];
    const paths = [
      `${COMPAT}/libcuda.so.${NEWER}`,
      'etc/ld.so.cache',
      'etc/ld.so.conf.d/.kube-ration.tmp',
      'a/lib',
    ]
      .concat('usr/lib/kube-ration/real/compat/link-library', `${COMPAT}/libcuda.so.1`)
      .flatMap((path) => path.split('/').map((_, index, names) => names.slice(0, index + 1).join('/')));
    const parts = [
      '..',
      '..',
      '../../../..',
      '',
      '.',
      'outside',
      outside,
      'a',
      'etc',
      'ld.so.cache',
      `libcuda.so.${NEWER}`,
      'x'.repeat(255),
    ];
    const target = fc
      .array(fc.constantFrom(...parts), { minLength: 1, maxLength: 5 })
      .map((each) => each.join('/') || '/');
    const entry = fc.tuple(
      fc.constantFrom(...paths),
      fc.oneof({ weight: 8, arbitrary: target }, fc.constantFrom(0, 1)),
    );
    const library = readFileSync(join(outside, 'libcuda.so.1'));
    await forAll(fc.array(entry, { maxLength: 6 }), (entries) => {
      empty();
      const made = [];
      for (const [path, what] of [...entries, [`${COMPAT}/libcuda.so.${NEWER}`, 0]]) {
        // The test itself must not write through a link.
        if (made.some((other) => `${path}/`.startsWith(`${other}/`) || other.startsWith(`${path}/`)))
          continue;
        made.push(path);
        mkdirSync(dirname(join(root, path)), { recursive: true });
        if (what === 0) writeFileSync(join(root, path), library);
        else if (what === 1) execFileSync('mkfifo', [join(root, path)]);
        else symlinkSync(what, join(root, path));
      }
      assert.match(create() ?? '\n', /^[ -~]*\n$/);
      assert.deepEqual([state(), readdirSync(bundle)], [before, beside]);
    });
  });

  it('prints its usage for wrong arguments', () => {
    for (const args of [
      [],
      ['linker'],
      ['linker', '--new'],
      ['driver-limit', '--once'],
      ['link-library', 'a'],
    ]) {
      const { status, stderr } = spawnSync(program, args, { encoding: 'utf8' });
      assert.deepEqual([status, stderr.slice(0, 6)], [2, 'usage:']);
    }
  });
});

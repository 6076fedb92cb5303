import assert from 'node:assert/strict';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { adoptKubeletState } from '../../../device-plugin/cpus/adoption.ts';
import { readAnyCpuState } from '../../../device-plugin/cpus/any-state.ts';
import { readKubeletCpuPolicy } from '../../../device-plugin/cpus/kubelet-policy.ts';
import { parseKubeletState } from '../../../device-plugin/cpus/kubelet-state.ts';
import { cpuStatePath } from '../../../device-plugin/cpus/policy.ts';
import { openCpuState } from '../../../device-plugin/cpus/state-file.ts';
import { damaged, forAll, reshaped, unlessRefused } from '../../fuzz/fuzz.ts';
import { attempt } from '../../lab/command.ts';
import { useScratch } from '../../scratch.ts';
import { Runtime } from '../../fakes/runtime.ts';
import { RATION } from '../../lab/layout.ts';

const file = (policyName, defaultCpuSet, rest) => ({ policyName, defaultCpuSet, ...rest });
const parse = (content) => parseKubeletState(JSON.stringify(content), 'FILE');
const lines = (entries) =>
  entries.map(
    ({ containerId, podUid, container, cpus }) => `${containerId ?? `${podUid}/${container}`} ${cpus}`,
  );

/** The checksums are known answers: kubelet's own for this content. */
const FORMATS = [
  ['plain v1', file('static', '0-1', { entries: { abc: '2-3' } }), ['abc 2-3']],
  ['plain v2', file('static', '0-1', { entries: { uid: { app: '2-3' } } }), ['uid/app 2-3']],
  [
    'checkpoint v1',
    file('none', '1-3', { entries: { containerID2: '1-3', containerID1: '4-6' }, checksum: 3680390589 }),
    ['containerID2 1-3', 'containerID1 4-6'],
  ],
  ['checkpoint v1', file('none', '1-3', { checksum: 1694838852 }), []],
  ['checkpoint v2', file('none', '', { checksum: 1353318690 }), []],
  [
    'checkpoint v2',
    file('none', '1-3', { entries: { pod: { container1: '4-6', container2: '1-3' } }, checksum: 3610638499 }),
    ['pod/container1 4-6', 'pod/container2 1-3'],
  ],
  [
    'checkpoint v3',
    file('static', '1-2', {
      entries: { pod1: { container1: '5-6', container2: '3-4' } },
      podEntries: { pod2: { cpuSet: '7-9' } },
      checksum: 766259872,
    }),
    ['pod1/container1 5-6', 'pod1/container2 3-4', 'pod2/* 7-9'],
  ],
  [
    'checkpoint v4',
    file('static', '0', { data: '{"policyName":"none","defaultCPUSet":"4-6"}', dataChecksum: 657950972 }),
    [],
  ],
];

describe("kubelet's CPU state", () => {
  const scratch = useScratch();

  for (const [format, content, entries] of FORMATS) {
    it(`is read as ${format} with ${entries.length} entries`, () => {
      const found = parse(content);
      assert.deepEqual([found.format, lines(found.entries)], [format, entries]);
      if (format.startsWith('plain')) return;
      const edited = JSON.stringify(content).replaceAll(/none|static/g, 'other');
      assert.throws(
        () => parseKubeletState(edited, 'FILE'),
        /FILE is corrupt.*its checksum is \d+, and its content/,
      );
    });
  }

  it('counts the inner state of v4, also when only the policy is asked for', async () => {
    const [, content] = FORMATS.at(-1);
    const dir = scratch.dir();
    writeFileSync(join(dir, 'cpu_manager_state'), JSON.stringify(content));
    const { policy, defaultCpus } = parse(content);
    assert.deepEqual([policy, String(defaultCpus), await readKubeletCpuPolicy(dir)], ['none', '4-6', 'none']);
  });

  const many = (count, value) =>
    Object.fromEntries(Array.from({ length: count }, (_, index) => [index, value]));
  for (const [what, content, why] of [
    ['another JSON file', { Data: {} }, /policyName|data/],
    ['an absurd range', file('static', '0-99999999999'), /no CPU has a number above/],
    ['mixed entries', file('static', '0', { entries: { a: '1', b: { c: '2' } } }), /both by ID and by pod/],
    [
      'a v3 without its checksum',
      file('static', '0', { podEntries: { a: { cpuSet: '1' } } }),
      /checksum is 0/,
    ],
    ['too many entries', file('static', '0', { entries: many(2049, '1') }), /over 2048 entries/],
    ['too many CPUs', file('static', '0', { podEntries: many(2000, { cpuSet: '0-8191' }) }), /too many CPUs/],
  ]) {
    it(`refuses ${what}`, () => assert.throws(() => parse(content), { code: 'corrupt', message: why }));
  }

  it('reads any damaged file, or refuses it by name, and never takes changed content for verified', () => {
    const cases = FORMATS.map(([, content]) =>
      fc.tuple(
        fc.constant(parse(content)),
        fc.oneof(
          damaged(Buffer.from(JSON.stringify(content))).map(String),
          reshaped(content).map((each) => JSON.stringify(each) ?? ''),
        ),
      ),
    );
    return forAll(fc.oneof(...cases), async ([sound, text]) => {
      const found = await unlessRefused(/^FILE is corrupt/, () => parseKubeletState(text, 'FILE'));
      if (found?.format.startsWith('checkpoint')) assert.deepEqual(found, sound);
    });
  });

  describe('on import', () => {
    const known = (id, name, attempt = 0) => ({ id, name, attempt, podUid: 'uid' });
    const cri = { list: async () => [known('new', 'app', 1), known('old', 'app'), known('other', 'side')] };
    const adopt = (dir, entries, rest) =>
      adoptKubeletState(parse(file('static', '0', { entries, ...rest })), dir, cri);

    it("takes a container's latest run, adds to what is there, and can be repeated", async () => {
      const dir = scratch.dir();
      await adopt(dir, { earlier: { app: '7' } });
      for (let round = 0; round < 2; round++) await adopt(dir, { 'docker://new': '1', old: '2', other: '3' });
      const { policy, entries } = await readAnyCpuState(cpuStatePath(dir));
      assert.deepEqual([policy, lines(entries)], ['exclusive', ['earlier/app 7', 'uid/app 1', 'uid/side 3']]);
    });

    it("gives a whole pod's other containers what is left of its CPUs", async () => {
      const theirs = parse(file('static', '0', { entries: { uid: { app: '1', '*': '1-3' } } }));
      assert.deepEqual(lines((await adoptKubeletState(theirs, scratch.dir(), cri)).pins), [
        'uid/app 1',
        'uid/* 2-3',
      ]);
    });

    it('changes nothing if any part cannot be adopted', async () => {
      const dir = scratch.dir();
      await adopt(dir, { earlier: { app: '7' } });
      const before = readFileSync(cpuStatePath(dir));
      await assert.rejects(
        adopt(dir, { new: '1', lost: '2', gone: '3' }),
        /nothing was imported: .*"lost" or "gone"/,
      );
      await assert.rejects(adopt(dir, { a: { x: '1-2' }, b: { x: '2' } }), /pod b and pod a both have CPU 2/);
      await assert.rejects(adopt(dir, { a: { x: '0-1' } }), /pod a and the default set both have CPU 0/);
      await assert.rejects(
        adopt(dir, { a: { x: '1' }, b: { x: '7' } }),
        /cpus\.json holds, pod b and pod earlier/,
      );
      const store = await openCpuState(dir, 'exclusive');
      await assert
        .rejects(adopt(dir, { a: { x: '1' } }), /the GPU agent is running/)
        .finally(() => store.close());
      assert.deepEqual(readFileSync(cpuStatePath(dir)), before);
    });
  });

  it('is shown and imported by ration cpu-state, which never writes it', async () => {
    const dir = scratch.dir();
    const runtime = await Runtime.listen(join(dir, 'cri.sock'));
    scratch.defer(() => runtime.stop());
    const path = join(dir, 'cpu_manager_state');
    const text = JSON.stringify(file('static', '0-1', { entries: { abc123: '2-3' } }));
    writeFileSync(path, text);
    const ration = (...args) =>
      attempt([
        process.execPath,
        RATION,
        'cpu-state',
        ...args,
        '--state-dir',
        dir,
        '--cri-endpoint',
        runtime.endpoint,
      ]);

    assert.match(
      (await ration(path)).stdout,
      /plain v1, which has no checksum\n[^]*CONTAINER ID +CPUS\nabc123 +2-3\n/,
    );
    const refused = await ration(path, '--import');
    assert.deepEqual([refused.status, existsSync(cpuStatePath(dir))], [1, false]);
    assert.match(refused.stderr, /^ration: nothing was imported: .*"abc123"\n$/);

    runtime.add({ metadata: { uid: 'uid', name: 'db', namespace: 'shop' } }, 'app', { id: 'abc123' });
    assert.match(
      (await ration(path, '--import')).stdout,
      /policy +exclusive\ndefault +0-1\n[^]*uid +app +2-3\n/,
    );
    const own = JSON.parse((await ration(cpuStatePath(dir), '-o', 'json')).stdout);
    assert.deepEqual(lines(own.entries), ['uid/app 2-3']);
    assert.equal(readFileSync(path, 'utf8'), text);

    writeFileSync(path, ' '.repeat(2 ** 20 + 1));
    await assert.rejects(readAnyCpuState(path), /over the limit of 1048576 bytes/);
    await assert.rejects(readAnyCpuState(join(dir, 'none')), /cannot read .*none: ENOENT/);
  });
});

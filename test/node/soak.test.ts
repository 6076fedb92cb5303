import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { Lab } from '../lab/lab.ts';
import { findings, SETTLED } from '../soak/checks.ts';
import { CDI_DIR } from '../soak/observe.ts';
import { Soak } from '../soak/soak.ts';
import { writeThrottle } from './throttles.ts';

describe('a short soak', () => {
  let soak;
  before(async () => {
    soak = new Soak(Lab.current(), { seed: 8, lifetimes: 12, faults: 5, freezes: 0 });
    await soak.setUp();
  });
  after(() => soak.tearDown());

  it('finds nothing wrong, with each program killed once, hostile pods, a full state folder and a slow API server', async function () {
    this.timeout(600_000);
    await soak.run();
    assert.deepEqual(soak.inflicted, {
      'failed GPU': 1,
      'cordoned GPU': 1,
      gpu: 1,
      blkio: 1,
      kubelet: 1,
      containerd: 1,
      apiServer: 1,
      slowApi: 1,
      stateFolder: 1,
    });
    assert.ok(soak.tenants.tally.ran >= 12 && soak.rounds[0].containers > 0);
  });

  it("sees what is changed on the node behind the agents' backs", async () => {
    const [volume] = soak.volumes;
    const sound = await soak.witness();
    assert.equal(sound.tokenFiles.length, 4);
    for (const agent of Object.values(soak.agents)) await agent.stop();
    const [[container], [spec]] = [sound.containers, sound.specs];
    const failing = (rest) => [
      ...new Set(findings(SETTLED, { ...sound, ...soak.look(), ...rest }).map((each) => each.split(':')[0])),
    ];
    const edit = (file, from, to) => {
      const path = join(soak.stateDir, 'gpu', file);
      writeFileSync(path, readFileSync(path, 'utf8').replace(from, to));
    };

    assert.deepEqual(failing({ pods: new Map() }), [
      ...[
        'no agent exits',
        'no pod stuck',
        'no CDI file leaked',
        'no state leaked',
        'no metric series leaked',
      ],
    ]);
    const harms = {
      'IO limits true': () => writeThrottle(container.throttled, volume.device, 'read-iops', 123),
      'GPU limits true': () => edit(`limits/${spec.token}/limits`, 'core 60', 'core 99'),
      'no CDI file leaked': () => writeFileSync(join(CDI_DIR, 'stray'), ''),
      'no state leaked': () => mkdirSync(join(soak.stateDir, 'gpu/limits/stray')),
      'no GPU overbooked': () => edit('placements.json', '"core":60', '"core":160'),
      'CPUs exclusive': () => edit('cpus.json', /"cpus":"\d+"/, '"cpus":"0"'),
    };
    try {
      for (const [check, harm] of Object.entries(harms)) {
        assert.ok(!failing().includes(check), check);
        harm();
        assert.ok(failing().includes(check), check);
      }
      assert.ok(failing().includes('no CPU pinned twice'));

      const probe = container.pids.find((pid) => readFileSync(`/proc/${pid}/comm`, 'utf8') === 'probe\n');
      process.kill(probe, 'SIGKILL');
      await eventually(() => assert.ok(failing().includes('no cooperative tenant ended')));
    } finally {
      for (const file of ['stray', spec.file]) rmSync(join(CDI_DIR, file), { force: true });
    }
  });
});

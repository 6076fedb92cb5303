import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import sinon from 'sinon';
import { CriClient } from '../../shared/cri/index.ts';
import { isOlder } from '../../shared/cri/version.ts';
import { DEFAULT_NRI_SOCKET, Hooks } from '../../shared/hooks/index.ts';
import { childrenOf } from '../bench/process-usage.ts';
import { eventually } from '../eventually.ts';
import { Lab } from '../lab/lab.ts';
import { witness } from '../shared/hooks/hooked-node.ts';
import { recordingLog } from '../fakes/agent-service.ts';
import { sampleValue } from '../samples.ts';
import { restartContainerd } from './containerd-settings.ts';
import { io, useStorageNode } from './storage-node.ts';
import { cgroupVersion, containerId } from './throttles.ts';

const MI = 2 ** 20;
const withoutNri = (settings) => settings.replace('disable = false', 'disable = true');

/** The CPU quota that the kernel holds for a container of a BestEffort pod. */
function quotaOf(podUid, id) {
  const path = `kubepods/besteffort/pod${podUid}/${id}`;
  const file = cgroupVersion() === 2 ? `${path}/cpu.max` : `cpu/${path}/cpu.cfs_quota_us`;
  return parseInt(readFileSync(join('/sys/fs/cgroup', file), 'utf8'));
}

describe('hooks on a real containerd', () => {
  let lab, cri, namespace, stops;

  /** Runs `controller` until the test ends. Gives the hooks, with the controller's `changes`. */
  async function run(controller, name = 'test') {
    const hooks = new Hooks({ name, nriSocket: DEFAULT_NRI_SOCKET, cri, log: recordingLog(), pollMs: 200 });
    const changes = hooks.register(controller);
    const abort = new AbortController();
    const running = hooks.run(abort.signal);
    stops.push(() => (abort.abort(), running));
    await eventually(() => assert.equal(hooks.problem, undefined), lab.patience);
    return Object.assign(hooks, { changes });
  }
  const uses = (hooks, transport) =>
    eventually(() => assert.equal(hooks.status().transport, transport), lab.patience);
  const isOurs = ({ pod }) => pod.namespace === namespace.name;

  beforeEach(async () => {
    lab = Lab.current();
    [cri, namespace, stops] = [new CriClient(), await lab.namespace(), []];
  });
  afterEach(async () => {
    for (const stop of stops) await stop();
    cri.close();
    await namespace.delete();
  });

  it('changes a container at its creation and later, and is told of each step', async () => {
    const folder = join(lab.scratch, 'hooked');
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'note'), 'mounted\n');
    const calls = [];
    const seen = {};
    await run(witness(calls), 'witness');
    const { changes } = await run({
      name: 'decorator',
      preCreate({ id, pod }, { changes, spec }) {
        seen.input = [pod.annotations.tier, spec.args[0], spec.env.includes('GIVEN=old')];
        changes.record(id, {
          env: { GIVEN: 'new', ADDED: 'a b; $(c)' },
          annotations: { 'example.com/hooked': 'yes' },
          mounts: [{ destination: '/hooked', source: folder, options: ['rbind', 'ro'] }],
          devices: [{ path: '/dev/noughts', type: 'c', major: 1, minor: 5, fileMode: 0o640 }],
          resources: { cpuQuota: 41_000, cpusetCpus: '0', memoryLimitInBytes: 64 * MI },
        });
      },
      preStart({ id, pod, pid }) {
        seen.beforeStart = [quotaOf(pod.uid, id), readFileSync(`/proc/${pid}/comm`, 'utf8').slice(0, 4)];
      },
    });
    const env = [{ name: 'GIVEN', value: 'old' }];
    const pod = await lab.startPod({ namespace, env, annotations: { tier: 'gold' } });
    const [uid, id] = [pod.metadata.uid, containerId(pod)];
    assert.deepEqual(seen, { input: ['gold', 'sh', true], beforeStart: [41_000, 'runc'] });

    const script = [
      'echo "$GIVEN|$ADDED"',
      'cat /hooked/note',
      'touch /hooked/note 2>/dev/null || echo read-only',
      'stat -c "%t:%T %a" /dev/noughts',
      'head -c 3 /dev/noughts | wc -c',
      'grep Cpus_allowed_list /proc/1/status',
      'cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes',
    ];
    assert.deepEqual((await lab.exec(pod, 'main', ['sh', '-c', script.join('\n')])).trim().split('\n'), [
      ...['new|a b; $(c)', 'mounted', 'read-only', '1:5 640', '3', 'Cpus_allowed_list:\t0', String(64 * MI)],
    ]);
    const stored = JSON.parse(await lab.run(['ctr', '-n', 'k8s.io', 'containers', 'info', '--spec', id]));
    assert.equal(stored.annotations['example.com/hooked'], 'yes');

    changes.record(id, { resources: { cpuQuota: 42_000 } });
    await eventually(() => assert.equal(calls.at(-1), 'postUpdate main'), lab.patience);
    assert.equal(quotaOf(uid, id), 42_000);
    await lab.delete(pod);
    const hooks = ['preCreate', 'preStart', 'postStart', 'postUpdate', 'postStop'];
    assert.deepEqual(
      calls.slice(1),
      hooks.map((hook) => `${hook} main`),
    );
  });

  it('changes arguments where containerd can, and otherwise fails the creation with the reason', async () => {
    await run({
      name: 'wrapper',
      preCreate: ({ id }, { changes, spec }) =>
        changes.record(id, { args: ['sh', '-c', 'echo wrapped; exec "$@"', '-', ...spec.args] }),
    });
    const pod = await lab.create(lab.pod({ namespace }));
    const [major, minor] = /(\d+)\.(\d+)/
      .exec((await cri.version()).version)
      .slice(1)
      .map(Number);
    await eventually(async () => {
      if (major > 2 || (major === 2 && minor >= 2)) return assert.equal(await lab.logs(pod), 'wrapped\n');
      const { reason, message } = (await lab.get(pod)).status.containerStatuses[0].state.waiting;
      assert.equal(reason, 'CreateContainerError');
      assert.match(message, /wrapper: cannot change container \w+: containerd .* cannot change args/);
    }, lab.patience);
  });

  it('updates by CRI while NRI is off, and takes NRI up when it is back', async () => {
    const calls = [];
    const hooks = await run({
      ...witness(calls),
      postStart: ({ id }, { changes }) => changes.record(id, { resources: { cpuQuota: 43_000 } }),
    });
    try {
      await restartContainerd(lab, withoutNri);
      await uses(hooks, 'cri');
      const pod = await lab.startPod({ namespace });
      await eventually(() => assert.equal(calls.at(-1), 'postUpdate main'), lab.patience);
      assert.equal(quotaOf(pod.metadata.uid, containerId(pod)), 43_000);
      assert.ok(!calls.includes('preCreate main'));
    } finally {
      await restartContainerd(lab);
    }
    await uses(hooks, 'nri');
    assert.match(calls.at(-1), /^synchronize .*main/);
  });

  it('serves 110 pods with replies far above 4 KiB', async function () {
    this.timeout(600_000);
    const first = await run({
      name: 'filler',
      preCreate: ({ id }, { changes }) =>
        changes.record(id, { env: { FILLER: 'x'.repeat(9000) }, resources: { cpuQuota: 44_000 } }),
    });
    const pods = [];
    while (pods.length < 110) {
      const options = { namespace, hostNetwork: true };
      pods.push(...(await Promise.all(Array.from({ length: 22 }, () => lab.startPod(options)))));
    }
    const quotas = () => pods.map((pod) => quotaOf(pod.metadata.uid, containerId(pod)));
    assert.deepEqual(quotas(), Array(110).fill(44_000));
    assert.equal(first.containers().filter(isOurs).length, 110);
    assert.equal(await lab.exec(pods[109], 'main', ['sh', '-c', 'echo ${#FILLER}']), '9000\n');

    const byCri = sinon.spy(cri, 'updateResources');
    await run(
      {
        name: 'latecomer',
        synchronize(containers, { changes }) {
          for (const { id } of containers.filter(isOurs))
            changes.record(id, { resources: { cpuQuota: 45_000 } });
        },
      },
      'latecomer',
    );
    await eventually(() => assert.deepEqual(quotas(), Array(110).fill(45_000)), lab.patience);
    assert.equal(byCri.callCount, 0, 'all 110 updates were to go in one reply');
  });
});

describe("the sidecar's hooks on a real containerd", () => {
  const node = useStorageNode();
  const usesNri = (sidecar) =>
    eventually(
      async () => assert.equal(sampleValue(await sidecar.metrics(), 'ration_blkio_nri_connected'), 1),
      node.patience,
    );

  it('fail no pod while it is frozen, and come back beside 5 MiB of environment', async function () {
    const cri = new CriClient();
    // Later releases cannot send a plugin this much for so few containers.
    if (!isOlder((await cri.version().finally(() => cri.close())).version, '1.7.26')) this.skip();
    const [data, sidecar] = await Promise.all([node.volume('localVolume'), node.startSidecar()]);
    await usesNri(sidecar);
    const value = 'x'.repeat(100_000);
    const env = [
      { name: 'V', value },
      ...Array.from({ length: 10 }, (_, i) => ({ name: `V${i}`, value: '$(V)' })),
    ];
    let limited;
    // Its guard is paused too, or a slow node would see it ended before the pods run.
    const frozen = [...childrenOf(sidecar.pid), sidecar.pid];
    for (const pid of frozen) process.kill(pid, 'SIGSTOP');
    try {
      // containerd drops the plugin at this pod. A call too large for the socket's buffer would wait for the guard.
      const annotations = io({ 'write-bps': '2Mi' });
      limited = await node.start({ volumes: { data }, annotations, restartPolicy: 'Never' });
      await node.start({ containers: Array(5).fill({ env }), restartPolicy: 'Never' });
    } finally {
      for (const pid of frozen.toReversed()) process.kill(pid, 'SIGCONT');
    }
    await node.holds(limited, { [data.device]: { 'write-bps': 2 * MI } });
    await eventually(() => assert.equal(sidecar.log().match(/NRI is in use/g).length, 2), node.patience);
    await usesNri(sidecar);
  });
});

import assert from 'node:assert/strict';
import { once } from 'node:events';
import timers from 'node:timers/promises';
import sinon from 'sinon';
import { eventually } from '../../../eventually.ts';
import { timeSkipper } from '../../../fakes/skipped-time.ts';
import { useScratch } from '../../../scratch.ts';
import { hookedNode, POD, witness } from '../hooked-node.ts';

const pin = (cpusetCpus) => ({ resources: { cpusetCpus } });
const carried = ({ updates }) =>
  updates.map(({ containerId, linux }) => [containerId, linux.resources.cpu.cpus]);
const changing = (name, change) => ({ name, preCreate: ({ id }, { changes }) => changes.record(id, change) });

describe('hooks over NRI', () => {
  const scratch = useScratch();
  let node, runtime, nri;
  const create = (name = 'new') => nri.event('CreateContainer', runtime.add(POD, name, { state: 'created' }));

  beforeEach(async () => ({ runtime, nri } = node = await hookedNode(scratch)));

  for (const ownMethods of [false, true]) {
    it(`calls each hook once, with events ${ownMethods ? 'as methods' : 'through StateChange'}`, async () => {
      const calls = [];
      nri.ownMethods = ownMethods;
      await node.run(witness(calls));
      const main = runtime.add(POD, 'main');
      for (const event of ['Create', 'Start', 'PostStart', 'PostUpdate', 'Stop', 'Remove'])
        await nri.event(`${event}Container`, main);
      const hooks = ['preCreate', 'preStart', 'postStart', 'postUpdate', 'postStop'];
      assert.deepEqual(calls, ['synchronize ', ...hooks.map((hook) => `${hook} main`)]);
      assert.deepEqual(node.hooks.containers(), []);
      assert.deepEqual(node.hooks.status(), { transport: 'nri', reason: null, lost: [], pending: [] });
    });
  }

  it('subscribes to pre-start and post-update only for a controller that has them', async () => {
    await node.run({ name: 'idle' });
    assert.deepEqual(nri.plugin, { name: 'test', index: '90', events: 0x648, updates: [] });
    await assert.rejects(nri.call('RunPodSandbox', {}), { code: 12 });
  });

  it('synchronizes once over all chunks, leaves out what has exited, and answers with the updates', async () => {
    const all = ['a', 'b', 'c', 'd', 'e'].map((name) => runtime.add(POD, name));
    all[2].state = 'exited';
    nri.chunkSize = 2;
    const seen = [];
    await node.run({
      name: 'pinner',
      synchronize(containers, { changes }) {
        seen.push(containers.map(({ name, pod }) => `${name} ${pod.annotations.tier}`));
        changes.record(all[0].id, pin('1'));
      },
    });
    assert.deepEqual(seen, [['a gold', 'b gold', 'd gold', 'e gold']]);
    assert.deepEqual(carried(nri.plugin), [[all[0].id, '1']]);
  });

  it("merges controllers' changes, and sends each once", async () => {
    const old = runtime.add(POD, 'old');
    let once = true;
    await node.run(
      changing('first', { env: { A: '1' }, resources: { cpuShares: 7, unified: { 'pids.max': '9' } } }),
      changing('second', {
        args: ['sh'],
        env: { A: '1', B: '2' },
        resources: { unified: { 'cpu.idle': '1' } },
      }),
      {
        name: 'third',
        preCreate(_, { changes }) {
          for (const cpus of once ? ['0-3', '0-1'] : []) changes.record(old.id, pin(cpus));
          once = false;
        },
      },
    );
    const reply = await create();
    const { args, env, linux } = reply.adjustment;
    assert.deepEqual([args, env.map(({ key, value }) => key + value)], [['sh'], ['A1', 'B2']]);
    assert.equal(linux.resources.cpu.shares.value, '7');
    assert.deepEqual(linux.resources.unified, { 'pids.max': '9', 'cpu.idle': '1' });
    assert.deepEqual(carried(reply), [[old.id, '0-1']]);
    assert.deepEqual(carried(await create()), []);
    assert.deepEqual([node.sent(), node.hooks.status().pending], [[], []]);
  });

  const mount = (source) => ({ mounts: [{ destination: '/data', source }] });
  for (const [part, one, other] of [
    ['args', { args: ['a'] }, { args: ['b'] }],
    ['variable A', { env: { A: '1' } }, { env: { A: '2' } }],
    ['mount /data', mount('/a'), mount('/b')],
    ['cpusetCpus', pin('0'), pin('1')],
  ]) {
    it(`fails a creation in which two controllers differ on ${part}, and names both`, async () => {
      await node.run(changing('left', one), changing('right', other));
      await assert.rejects(create(), new RegExp(`controllers "left" and "right" both set ${part}$`));
      assert.deepEqual([node.hooks.containers(), node.hooks.status().pending], [[], []]);
    });
  }

  it('does not let a controller revise a value that another has agreed with', async () => {
    const [left, right] = await node.run({ name: 'left' }, { name: 'right' });
    const { id } = runtime.add(POD, 'main');
    for (const changes of [left, right]) changes.record(id, pin('1'));
    assert.throws(() => left.record(id, pin('2')), /controllers "right" and "left" both set cpusetCpus$/);
    await eventually(() => assert.deepEqual(node.sent(), ['main 1']));
  });

  for (const [change, message] of [
    [{ labels: { a: 'b' } }, /NRI cannot change labels/],
    [{ command: ['sh'] }, /the command goes first in args/],
    [{ args: [] }, /must begin with the command/],
    [{ env: { '-PATH': '' } }, /env/],
    [{ mounts: [{ destination: 'data', source: '/a' }] }, /destination/],
    [{ resources: { cpuShares: 0 } }, /cpuShares/],
    [{ resources: { blockioClass: 'slow' } }, /blockioClass/],
    [{ resources: { memorySwapLimitInBytes: 5 } }, /set it after the start/],
  ]) {
    it(`refuses ${JSON.stringify(change)}`, async () => {
      await node.run(changing('hopeful', change));
      await assert.rejects(create(), message);
    });
  }

  for (const [runtimeName, runtimeVersion, nriVersion, able] of [
    ['containerd', 'v2.1.4', '', false],
    ['containerd', 'v2.2.0', '', true],
    ['cri-o', '1.33.9', '', false],
    ['cri-o', '1.34.0', '', true],
    ['other', '9.0.0', '', false],
    ['other', '9.0.0', 'v0.12.0', true],
  ]) {
    it(`${able ? 'changes' : 'refuses to change'} args on ${runtimeName} ${runtimeVersion} ${nriVersion}`, async () => {
      nri.identity = { runtimeName, runtimeVersion, nriVersion };
      await node.run(changing('wrapper', { args: ['true'] }));
      if (able) assert.deepEqual((await create()).adjustment.args, ['true']);
      else await assert.rejects(create(), /cannot change args; that takes containerd 2.2/);
    });
  }

  it('takes only resources after creation, and sends them by CRI where the reply has no room', async () => {
    const main = runtime.add(POD, 'main');
    const [changes] = await node.run({
      name: 'late',
      postStart: ({ id }, c) => c.changes.record(id, pin('2')),
    });
    assert.throws(() => changes.record(main.id, { env: { A: '1' } }), { code: 'unsupported' });
    await nri.event('PostStartContainer', main);
    await eventually(() => assert.deepEqual(node.sent(), ['main 2']));
  });

  it('holds an update back until its container has started, when the runtime would lose it', async () => {
    const [changes] = await node.run({ name: 'pinner' });
    const [starting, running] = [runtime.add(POD, 'starting'), runtime.add(POD, 'running')];
    await nri.event('CreateContainer', starting);
    changes.record(starting.id, pin('1'));
    assert.deepEqual(carried(await create()), []);
    changes.record(running.id, pin('2'));
    await eventually(() => assert.deepEqual(node.sent(), ['running 2']));
    await nri.event('PostStartContainer', starting);
    await eventually(() => assert.deepEqual(node.sent(), ['running 2', 'starting 1']));
  });

  it('answers for a controller that hangs, before the runtime would drop the plugin', async () => {
    nri.identity.requestTimeoutMs = 200;
    let signal;
    const hang = (_, context) => new Promise(() => (signal = context.signal));
    await node.run({ name: 'stuck', preCreate: hang });
    await assert.rejects(create(), /stuck: no answer within 150 ms/);
    assert.equal(signal.aborted, true);
  });

  it('takes the answer of a controller that gives up when its signal aborts', async () => {
    nri.identity.requestTimeoutMs = 20;
    await node.run({
      name: 'lenient',
      preCreate: async (_, { signal }) => void (await once(signal, 'abort')),
    });
    assert.deepEqual(carried(await create()), []);
  });

  it("does not make a container's creation wait for updates that were pending before it", async () => {
    const running = Array.from({ length: 6 }, (_, index) => runtime.add(POD, `c${index}`));
    const [changes] = await node.run({ name: 'pinner' });
    runtime.hang = true;
    for (const { id } of running) changes.record(id, pin('1'));
    assert.deepEqual(carried(await create()), []);
    runtime.stop();
  });

  it("gives a controller the spec and the pod's maps, and keeps one copy of a pod", async () => {
    const seen = [];
    await node.run({
      name: 'reader',
      preCreate: ({ pod }, { spec }) => void seen.push([pod.labels, pod.annotations, spec.env]),
    });
    const pod = { metadata: { ...POD.metadata, labels: { app: 'web' } } };
    for (const name of ['a', 'b'])
      await nri.event('CreateContainer', runtime.add(pod, name, { env: ['A=1'] }));
    assert.deepEqual(seen[1], [{ app: 'web' }, { tier: 'gold' }, ['A=1']]);
    const [first, second] = node.hooks.containers();
    assert.equal(first.pod, second.pod);
  });

  it('dials again if it has answered the synchronization too late, of which the runtime says nothing', async () => {
    const skip = timeSkipper(scratch);
    nri.timeoutMs = 5000;
    // The hook is also called while NRI is away, so it goes by the connection and not by a count of its calls.
    await node.run({ name: 'slow', synchronize: () => void (nri.connections === 2 && skip(5000)) });
    runtime.add(POD, 'main');
    nri.socket.destroy();
    await eventually(() => assert.ok(nri.plugin && nri.connections === 3));
  });

  it('says why, and tries ever more seldom, while the runtime cannot send its containers', async () => {
    await node.run({ name: 'idle' });
    const [sleep, call, waits] = [timers.setTimeout, nri.call.bind(nri), []];
    let reason;
    const pauses = sinon.stub(timers, 'setTimeout').callsFake((ms, ...rest) => {
      if (ms <= 50) return sleep(ms, ...rest);
      waits.push(ms);
      reason = node.hooks.status().reason;
      return Promise.resolve();
    });
    scratch.defer(() => pauses.restore());
    nri.call = (method, request) => {
      if (method === 'Configure' || waits.length === 9) return call(method, request);
      nri.socket.destroy();
      return new Promise(() => {});
    };
    nri.socket.destroy();
    await eventually(() => assert.ok(waits.length === 9 && nri.plugin));
    assert.ok(waits[0] <= 250 && waits[8] > 20_000 && waits[8] <= 30_000);
    assert.match(reason, /closed the connection; if that lasts, look for pods with MiBs/);
  });

  it('lets a controller refuse a start, but not keep a stop from the others', async () => {
    const calls = [];
    const fail = () => assert.fail('no');
    await node.run({ name: 'strict', preStart: fail, postStop: fail }, witness(calls));
    const main = runtime.add(POD, 'main');
    await assert.rejects(nri.event('StartContainer', main), /strict: no/);
    await nri.event('StopContainer', main);
    assert.deepEqual(calls, ['synchronize ', 'postStop main']);
  });

  it('falls back on CRI while the runtime has no NRI, and returns to it', async () => {
    const calls = [];
    await node.run(witness(calls));
    nri.stop();
    await eventually(() => assert.equal(calls.length, 2));
    assert.equal(node.hooks.status().transport, 'cri');
    runtime.add(POD, 'meanwhile');
    await eventually(() => assert.equal(calls.at(-1), 'postStart meanwhile'));
    await nri.start();
    await eventually(() => assert.equal(node.hooks.status().transport, 'nri'));
    assert.equal(calls.at(-1), 'synchronize meanwhile');
  });

  it('drops a connection that breaks the size limit, and dials again', async () => {
    await node.run({ name: 'idle' });
    const first = nri.socket;
    first.write(Buffer.from('00000001ffffffff', 'hex'));
    await eventually(() => assert.ok(nri.plugin && nri.socket !== first));
  });

  it('says why when the runtime refuses the plugin', async () => {
    nri.refusal = 'no plugins today';
    await node.run({ name: 'idle' });
    assert.match(node.hooks.status().reason, /refused the plugin: no plugins today/);
  });
});

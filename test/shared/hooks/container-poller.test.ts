import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';
import { hookedNode, POD, witness } from './hooked-node.ts';

const pin = (cpusetCpus) => ({ resources: { cpusetCpus } });

describe('hooks where NRI is off', () => {
  const scratch = useScratch();
  let node, runtime, hooks;

  beforeEach(async () => ({ runtime, hooks } = node = await hookedNode(scratch, { nri: false })));

  it('says so, and what is lost', async () => {
    await node.run(witness([]), { name: 'pins', lostWithoutNri: 'pins come late' }, { name: 'idle' });
    const { transport, reason, lost } = hooks.status();
    assert.equal(transport, 'cri');
    assert.match(reason, /nri\.sock: ENOENT; enable NRI/);
    assert.deepEqual(lost, ['witness is not called before a container runs', 'pins come late']);
  });

  it('calls the hooks that come after the fact', async () => {
    const calls = [];
    runtime.add(POD, 'old');
    const [changes] = await node.run(witness(calls));
    const main = runtime.add({ metadata: { ...POD.metadata, uid: 'uid-2' } }, 'main');
    await eventually(() => assert.equal(calls.length, 2));
    assert.deepEqual(hooks.containers().at(-1).pod, { ...POD.metadata, uid: 'uid-2', labels: {} });
    changes.record(main.id, pin('1'));
    await eventually(() => assert.equal(calls.length, 3));
    main.state = 'exited';
    await eventually(() => assert.equal(calls.length, 4));
    assert.deepEqual(calls, ['synchronize old', 'postStart main', 'postUpdate main', 'postStop main']);
    assert.deepEqual(node.sent(), ['main 1']);
  });

  it('retries what is pending, with later changes on top, and shows why it waits', async () => {
    const { id } = runtime.add(POD, 'main');
    const [changes] = await node.run({ name: 'pinner' });
    runtime.refuseUpdates = 'the shim is busy';
    changes.record(id, { resources: { cpusetCpus: '1', cpuShares: 9 } });
    await eventually(() => assert.match(hooks.status().pending[0].problem, /the shim is busy/));
    changes.record(id, pin('2'));
    runtime.refuseUpdates = undefined;
    await eventually(() => assert.deepEqual(hooks.status().pending, []));
    assert.deepEqual([node.sent(), runtime.updates[0].linux.cpuShares], [['main 2'], '9']);
  });

  it('gives up on a container that has stopped or gone', async () => {
    const main = runtime.add(POD, 'main');
    const [changes] = await node.run(witness([]));
    changes.record('f'.repeat(64), pin('1'));
    await eventually(() => assert.deepEqual(hooks.status().pending, []));
    runtime.refuseUpdates = 'not running';
    changes.record(main.id, pin('1'));
    main.state = 'exited';
    await eventually(() => assert.deepEqual(hooks.status().pending, []));
  });

  it('takes no failed list for a stop', async () => {
    const calls = [];
    runtime.add(POD, 'main');
    await node.run(witness(calls));
    runtime.stop();
    await eventually(() => assert.match(hooks.problem, /ListContainers/));
    await runtime.start();
    await eventually(() => assert.equal(hooks.problem, undefined));
    assert.deepEqual(calls, ['synchronize main']);
  });

  it('refuses what would be ignored', async () => {
    Object.assign(runtime, { name: 'cri-o', version: '1.35.6' });
    const { id } = runtime.add(POD, 'main');
    const [changes] = await node.run({ name: 'hopeful' });
    await hooks.refresh();
    assert.throws(() => changes.record(id, { mounts: [] }), /mounts can change only in .* takes NRI/);
    assert.throws(() => changes.record(id, { resources: { unified: { 'io.max': '' } } }), /takes CRI-O 1.36/);
  });
});

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { renderGpuStatus } from '../../../cli/gpu-table.ts';
import { eventually } from '../../eventually.ts';
import { attempt } from '../../lab/command.ts';
import { nodeObject } from '../../monitor/objects.ts';
import { sampleValue } from '../../samples.ts';
import { CORE, gpu, MIB } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const QUICK = { sampleMs: 50, recoveryMs: 200 };
const [CORDON, DRAIN] = ['kube-ration.io/gpu-cordon', 'kube-ration.io/gpu-drain'];

describe('a GPU that is cordoned or drained', () => {
  const node = useSimulatedNode();
  const annotate = (annotations) => node.api.annotate(nodeObject('node'), annotations);
  const shows = (pattern) =>
    eventually(async () => assert.match(renderGpuStatus(await node.status()), pattern));
  const released = (index) => shows(new RegExp(`GPU ${index} .*: empty and released`));
  const canReset = async (index) =>
    (await attempt([node.driver.holder, '--gpu-reset', '-i', `${index}`])).status === 0;
  const uuidOf = (index) => node.driver.gpus[index].uuid;
  beforeEach(() => node.api.put(nodeObject('node')));

  it('takes no new pod, and lets its own run and restart, also without the NodeReport CRD', async () => {
    node.api.failWith = ({ path }) => path.includes('nodereports') && 404;
    await node.startAgent(QUICK);
    const earlier = await node.admit('earlier', gpu(30, 4));
    await node.granted('earlier');
    annotate({ [CORDON]: '0' });
    await shows(/GPU 0 .* healthy +CORDONED: in use/);
    await node.allocatable(130, 66);
    assert.equal(await node.gpuOf(await node.admit('later', gpu(100))), uuidOf(1));
    assert.equal(await node.gpuOf(earlier), uuidOf(0));
    assert.ok(node.kubelet.assignedTo(earlier, CORE).every((id) => node.kubelet.devices(CORE).includes(id)));
    assert.equal(sampleValue(await node.metrics(), 'ration_gpu_restricted', { reason: 'Cordoned' }), 1);
    assert.equal(await canReset(0), false);

    annotate({ [CORDON]: null });
    await node.allocatable(200, 124);
    await node.eventsOf('node', 'GpuCordoned', 'GpuUnrestricted');
    await node.eventsOf(earlier, 'GpuShareGranted');
  });

  it('can be reset once it is empty, which is no fault, while the other GPU is metered', async () => {
    await node.startAgent(QUICK);
    const [leaving, staying] = [
      await node.admit('leaving', gpu(60, 4)),
      await node.admit('staying', gpu(60, 4)),
    ];
    await node.hold(staying, 100);
    annotate({ [DRAIN]: uuidOf(0) });
    await shows(/GPU 0 .*DRAINING: in use/);
    node.api.remove(leaving);
    await released(0);
    assert.deepEqual([await canReset(0), await canReset(1)], [true, false]);

    // A GPU in a reset is off the bus, and any call to it would end the NVML process.
    node.driver.setFault('lost 0', 'crash 0');
    node.driver.raiseXid(0, 79);
    node.driver.raiseXid(1, 31);
    await eventually(async () => {
      const metrics = await node.metrics();
      assert.equal(sampleValue(metrics, 'ration_gpu_xid_errors_total', { gpu: uuidOf(1) }), 1);
      assert.equal(
        sampleValue(metrics, 'ration_gpu_container_memory_used_bytes', { pod: 'staying' }),
        100 * MIB,
      );
    });
    await node.eventsOf('node', 'GpuCordoned', 'GpuReleased');

    await node.agent.stop();
    await node.startAgent(QUICK);
    await released(0);
    node.driver.setFault();
    annotate({ [DRAIN]: null });
    await node.allocatable(200, 124);
    assert.equal(await node.gpuOf(await node.admit('later', gpu(60, 4))), uuidOf(0));
    assert.deepEqual(
      node.api.events().filter(({ type }) => type === 'Warning'),
      [],
    );
  });

  it('is not empty while a process without a share is on it', async () => {
    const holder = spawn(node.driver.holder, ['--hold', '100', '0']);
    try {
      await once(holder.stdout, 'data');
      await node.startAgent(QUICK);
      annotate({ [DRAIN]: '0,1' });
      await released(1);
      await shows(/GPU 0 .*DRAINING: in use/);
    } finally {
      holder.kill();
    }
    await released(0);
  });

  it('may be the only one, and the agent stays ready', async () => {
    await node.startAgent({ ...QUICK, gpus: [0] });
    annotate({ [CORDON]: 'all' });
    await released(0);
    await node.allocatable(0, 0);
    await node.readiness(/^ok/);
    annotate({ [CORDON]: '' });
    await node.allocatable(100, 62);
  });

  for (const fault of ['lost', 'reset']) {
    it(`is released although it is "${fault}", and returns when the reset has mended it`, async () => {
      await node.startAgent(QUICK);
      node.driver.setFault(`${fault} 0`);
      await shows(/GPU 0 .*UNHEALTHY/);
      annotate({ [DRAIN]: '0' });
      await released(0);
      assert.ok(await canReset(0));
      node.driver.setFault();
      await shows(/GPU 0 .*UNHEALTHY/);
      annotate({ [DRAIN]: null });
      await node.allocatable(200, 124);
    });
  }

  it('is not given to a pod that waits for a restarting agent, although it was cordoned meanwhile', async () => {
    await node.startAgent();
    const placed = [await node.admit('first', gpu(60, 4)), await node.admit('second', gpu(60, 4))];
    const waiting = await node.admit('waiting', gpu(60, 4));
    await assert.rejects(node.kubelet.start(waiting), /NoRoom/);
    await node.agent.stop();
    node.api.remove(placed[0]);
    annotate({ [CORDON]: '0' });
    await node.startAgent();
    await assert.rejects(node.kubelet.start(waiting), /NoRoom.*\(Cordoned\)/);
  });

  it('stays so when a new agent cannot read the Node, which the status says', async () => {
    annotate({ [CORDON]: '0' });
    await node.startAgent();
    await node.agent.stop();
    node.api.failWith = ({ path }) => path === '/api/v1/nodes' && 503;
    await node.startAgent();
    assert.equal(await node.gpuOf(await node.admit('pod', gpu(30, 4))), uuidOf(1));
    await shows(/changes to the node's annotations go unseen: .*503/);
  });

  it('gets one Warning for what names no GPU', async () => {
    await node.startAgent(QUICK);
    annotate({ [CORDON]: '7' });
    await shows(/gpu-cordon: "7" names no GPU/);
    annotate({ [DRAIN]: '1' });
    const [warning] = await node.eventsOf('node', 'GpuAnnotationIgnored', 'GpuCordoned', 'GpuReleased');
    assert.match(warning, /gpu-cordon: "7" names no GPU/);
  });
});

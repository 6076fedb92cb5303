import assert from 'node:assert/strict';
import { wantedStatus } from '../../../monitor/node-status/wanted-status.ts';
import { CORE } from '../../device-plugin/gpu-pod.ts';
import { nodeInfoOf } from '../cluster/node-infos.ts';
import { nodeObject, reportObject, uuidOf } from '../objects.ts';

/** `gpus` has the fields in which each GPU differs from a healthy H100. */
const reportOf = (gpus, fields) =>
  reportObject(
    'a',
    gpus.map(() => []),
    (status) => {
      Object.assign(status, fields);
      for (const each of status.zones.flatMap((zone) => zone.gpus)) Object.assign(each, gpus[each.index]);
    },
  );

/** Its labels are named by what follows `gpu.`. */
function wanted(report, node = nodeObject('a')) {
  const info = nodeInfoOf({ node, report });
  const { labels, condition } = wantedStatus(info.node, info);
  const named = Object.entries(labels).map(([key, value]) => [key.replace('kube-ration.io/gpu.', ''), value]);
  return { labels: Object.fromEntries(named), condition };
}

describe("a node's GPU labels and condition", () => {
  it("give the product, one GPU's memory, the count and the driver", () => {
    assert.deepEqual(wanted(reportOf([{}, {}], { driverVersion: '550.54.15' })), {
      labels: { product: 'NVIDIA-H100', memory: '81920', count: '2', driver: '550.54.15' },
      condition: { status: 'True', reason: 'AllGpusHealthy', message: '2 of 2 healthy' },
    });
  });

  it('promise only what each of mixed cards has', () => {
    const { labels } = wanted(reportOf([{}, { model: 'Tesla T4', memory: '15360Mi' }]));
    assert.deepEqual(labels, { product: 'mixed', memory: '15360', count: '2' });
  });

  it('do not count a GPU that --gpus leaves out', () => {
    const info = nodeInfoOf({
      node: nodeObject('a'),
      report: reportOf([{}, { model: 'T4', healthy: false }]),
    });
    info.report.zones[1].gpus[0].restriction = 'LeftOut';
    assert.deepEqual(
      wantedStatus(info.node, info),
      wantedStatus(info.node, nodeInfoOf({ report: reportOf([{}]) })),
    );
  });

  it('leave out what the report does not know', () => {
    assert.deepEqual(wanted(reportOf([{ model: '', memory: '0' }])).labels, { count: '1' });
  });

  it('make a valid label value of any name', () => {
    for (const [model, value] of [
      ['NVIDIA RTX 6000 (Ada) / 48GB™', 'NVIDIA-RTX-6000-Ada-48GB'],
      [' _GRID A100D-4C. ', 'GRID-A100D-4C'],
      [`${'x'.repeat(62)} y`, 'x'.repeat(62)],
      ['显卡', undefined],
    ])
      assert.equal(wanted(reportOf([{ model }])).labels.product, value);
  });

  it('name each unhealthy GPU in plain text, and still count it', () => {
    const { labels, condition } = wanted(reportOf([{}, { healthy: false, fault: 'Xid\u001b79' }]));
    assert.equal(labels.count, '2');
    assert.deepEqual(condition, {
      status: 'False',
      reason: 'GpuUnhealthy',
      message: `1 of 2 unhealthy: GPU 1 (${uuidOf(1)}): Xid 79`,
    });
  });

  it('do not call a node healthy that has no GPU, or whose agent has stopped', () => {
    const node = nodeObject('a');
    node.status.allocatable[CORE] = '0';
    assert.deepEqual(
      [[], [{}]].map((gpus) => wanted(reportOf(gpus), node).condition).map((c) => `${c.status} ${c.reason}`),
      ['False NoGpus', 'Unknown NoGpuOffered'],
    );
  });

  it('keep the labels while the report is malformed, and go with the report', () => {
    const node = { ...nodeObject('a'), metadata: { labels: { 'kube-ration.io/gpu.count': '8', zone: 'b' } } };
    const { labels, condition } = wanted(reportOf([{ healthy: 'perhaps' }]), node);
    assert.deepEqual([labels, condition.status], [{ count: '8' }, 'Unknown']);
    assert.deepEqual(wanted(undefined, node), { labels: {}, condition: undefined });
  });
});

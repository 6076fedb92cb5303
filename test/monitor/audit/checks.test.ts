import assert from 'node:assert/strict';
import { findAnomalies } from '../../../monitor/audit/checks.ts';
import { gpu, vcuda } from '../../device-plugin/gpu-pod.ts';
import { nodeInfoOf } from '../cluster/node-infos.ts';
import { nodeObject, pin, podObject, reportObject, share } from '../objects.ts';

const [one, two] = ['one', 'two'].map((name) => podObject(name, gpu(50, 4), { phase: 'Running' }));
const full = [[share(one, 50, 160), share(two, 50, 160)], []];

function found({ gpus = full, edit, ...rest } = {}) {
  const info = nodeInfoOf({
    node: nodeObject('a'),
    report: reportObject('a', gpus, edit),
    pods: [one, two],
    ...rest,
  });
  return findAnomalies(info)
    .map(({ reason, message }) => `${reason}: ${message}`)
    .join('\n');
}

describe("the checks of a node's report", () => {
  it('pass a node that is exactly full', () => {
    const edit = ({ zones }) => {
      zones[0].allocations = [
        pin(one, '3750m', { memory: '15.5Gi' }),
        pin(two, '3.75', { memory: '15872Mi' }),
      ];
      zones[1].allocatable.memory = '33Gi';
    };
    assert.equal(found({ edit }), '');
  });

  it('find a NUMA-exclusive pod beside another pinned pod, but not in another zone or beside itself', () => {
    const alone = pin(one, 1, { numaExclusive: true });
    const pinned = (first, second) =>
      found({ edit: ({ zones }) => void ([zones[0].allocations, zones[1].allocations] = [first, second]) });
    assert.match(
      pinned([alone, pin(two, 1)], []),
      /^NumaExclusiveShared: shop\/one\/.* shares zone 0 with shop\/two\/[^\n]*$/,
    );
    assert.equal(pinned([alone, alone], [pin(two, 1)]), '');
  });

  it('compare the zones with the node, to the last millicore and byte', () => {
    const withFirst = (amounts) =>
      found({ edit: ({ zones }) => Object.assign(zones[0].allocatable, amounts) });
    assert.equal(
      withFirst({ cpu: '7499m' }),
      'ZoneCpuMismatch: the zones have 14999m CPU allocatable, but the node has 15',
    );
    assert.match(withFirst({ cpu: '7501m' }), /^ZoneCpuMismatch/);
    assert.match(withFirst({ memory: 33 * 2 ** 30 + 1 }), /^ZoneMemoryExceedsNode: .*68719476737 .* 64Gi$/);
  });

  it('find a zone or a GPU that is overallocated', () => {
    const pinned = (...pins) => found({ edit: ({ zones }) => (zones[1].allocations = pins) });
    assert.equal(
      pinned(pin(one, '7'), pin(two, '501m')),
      'ZoneOverallocated: zone 1 has cpu 7500m allocatable, but its pods hold 7501m',
    );
    assert.match(
      pinned(pin(one, 1, { memory: '31Gi' }), pin(two, 1, { memory: 1 })),
      /^ZoneOverallocated: zone 1 has memory/,
    );
    assert.match(found({ gpus: [[share(one, 50), share(two, 51)]] }), /^GpuOverallocated: .*hold core 101/);
    assert.match(
      found({ gpus: [[share(one, 1, 160), share(two, 1, 161)]] }),
      /^GpuOverallocated: .*82176Mi$/,
    );
  });

  it('match pods by UID, so that a successor of the same name hides nothing', () => {
    const successor = podObject('two', gpu(50, 4), { phase: 'Running' });
    assert.match(
      found({ pods: [one, successor] }),
      /^AllocationWithoutPod: shop\/two\/.*\nPodNotReported: GPU pod shop\/two/,
    );
  });

  it("know a static pod by kubelet's UID", () => {
    const hash = 'a'.repeat(32);
    const metadata = {
      annotations: { 'kubernetes.io/config.mirror': hash },
      ownerReferences: [{ kind: 'Node', uid: 'n' }],
    };
    const mirror = podObject('static', gpu(100), { phase: 'Running', metadata });
    assert.equal(
      found({ pods: [mirror], gpus: [[{ consumer: `shop/static/${hash}`, core: 100, memory: 0 }]] }),
      '',
    );
  });

  it("expect only running pods that request the node's own resources", () => {
    const theirs = podObject('theirs', vcuda(50, 4), { phase: 'Running' });
    const pods = [theirs, podObject('pending', gpu(50, 4)), podObject('plain', {}, { phase: 'Running' })];
    assert.equal(found({ gpus: [[]], pods }), '');
    assert.equal(found({ report: undefined, pods }), '');
    assert.match(
      found({ gpus: [[]], pods, edit: (status) => (status.rules = { compat: 'gpu-manager' }) }),
      /^PodNotReported: GPU pod shop\/theirs/,
    );
    assert.match(found({ report: undefined, pods: [one] }), /^PodNotReported: .*the node has no NodeReport$/);
  });

  it('take neither a missing node nor an unreadable report for health', () => {
    assert.match(found({ node: undefined }), /^ReportWithoutNode/);
    assert.match(
      found({ edit: ({ zones }) => (zones[1].allocatable.cpu = '-1') }),
      /^ReportMalformed: .*status.zones.1.allocatable.cpu: "-1" is not/,
    );
    assert.match(
      found({ edit: ({ zones }) => zones[0].gpus.push(zones[1].gpus[0]) }),
      /^ReportMalformed: .*a GPU is listed twice$/,
    );
    assert.match(found({ report: {} }), /^ReportMalformed/);
  });
});

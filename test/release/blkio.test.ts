import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { writeTree } from '../scratch.ts';
import { Sightings, soon, useFakeNode } from './fake-node.ts';
import { assertKept, eventsOf, keysOf, metricsOf, RELEASED } from './names.ts';
import { ration } from './program.ts';

const WRITE_BPS = 'kube-ration.io/write-bps';
const LIMITS = { 'read-bps': 8_000_000, 'write-bps': 6_000_000, 'read-iops': 800, 'write-iops': 600 };
const RULE = '7:1 rbps=8000000 wbps=6000000 riops=800 wiops=600';

/** The four annotations of one form, which come to `LIMITS` on a volume of 2 GiB. */
const spelt = (form) =>
  Object.fromEntries(
    Object.entries(LIMITS).map(([key, value]) => [
      form.replace('KEY', key).replace('FILE', key.replace('-', '_')),
      String(form.endsWith('per-gib') ? value / 2 : value),
    ]),
  );

describe("the release's sidecar", function () {
  this.timeout(120_000);
  let node, agent, seen;

  useFakeNode(async (fakeNode) => {
    node = fakeNode;
    node.addVolumePod('starting', { onPod: { [WRITE_BPS]: '10Mi' }, device: null });
    node.addVolumePod('nfs', { onPod: { [WRITE_BPS]: '10Mi' }, device: '0:50', fsType: 'nfs' });
    node.tree.blockDevice('loop1/loop1p1', '259:1');
    node.addVolumePod('partition', { onPod: { [WRITE_BPS]: '10Mi' }, device: '259:1' });
    node.addVolumePod('mistaken', {
      onPod: { [WRITE_BPS]: '10m', 'kube-ration.io/write-bsp': '10Mi', [`other.${WRITE_BPS}`]: '10Mi' },
    });
    node.addVolumePod('unbound', { onPod: { [WRITE_BPS]: '10Mi' } });
    node.api.put({
      kind: 'PersistentVolumeClaim',
      metadata: { name: 'unbound', namespace: 'shop' },
      spec: {},
    });
    const lifted = node.addVolumePod('lifted', { onPod: { [WRITE_BPS]: '10Mi' } });
    const busy = node.addVolumePod('busy', { onPod: spelt('kube-ration.io/KEY') });
    writeTree(dirname(node.ioMaxFile(busy)), {
      'io.stat': '7:1 rbytes=1 wbytes=2 rios=3 wios=4\n',
      'io.pressure': ['some', 'full']
        .map((kind) => `${kind} avg10=0.00 avg60=0.00 avg300=0.00 total=5\n`)
        .join(''),
    });
    agent = await node.start('blkio', ['--driver', 'disk.example.com', '--resync-seconds', '1']);
    seen = new Sightings(async () => {
      const status = await agent.status();
      const conditions = status.pods.flatMap(({ volumes, problems }) => [...volumes, ...problems]);
      return [
        ...eventsOf(node.api),
        ...metricsOf(await agent.metrics()),
        ...keysOf(status),
        ...conditions.map(({ state, reason }) => `${state} ${reason}`),
      ];
    });
    await soon(() => assert.notEqual(node.api.events(lifted).length, 0));
    node.api.annotate(lifted, { [WRITE_BPS]: null });
  });

  for (const [where, forms] of Object.entries(RELEASED.ioAnnotations)) {
    for (const [index, form] of forms.entries()) {
      it(`follows ${form} on a ${where.slice(2).toLowerCase()}`, () =>
        node.holds(node.addVolumePod(`${where.toLowerCase()}-${index}`, { [where]: spelt(form) }), RULE));
    }
  }

  it('answers /healthz, /readyz and /metrics', async () => {
    for (const path of ['/healthz', '/readyz', '/metrics'])
      assert.equal((await agent.get(path)).status, 200, path);
  });

  it('keeps its metrics, with their types and labels', () => seen.include(...RELEASED.metrics.blkio));
  it('keeps the keys of its status', () => seen.include(...RELEASED.json.blkio));
  it('keeps the states and reasons of limits', () => seen.include(...RELEASED.conditions.blkio));

  it('keeps the keys of ration status, for an agent that is not ready and one that does not answer', async () => {
    writeFileSync(join(node.stateDir, 'gpu.status.sock'), '');
    node.api.failWith = ({ path }) => path === '/api/v1/pods' && 503;
    node.api.endWatches('not JSON\n');
    await soon(async () => assert.equal((await agent.get('/readyz')).status, 503));
    const { status, stdout } = await ration(['status', '-o', 'json'], node.env);
    node.api.failWith = undefined;
    assertKept(RELEASED.json.status, keysOf(JSON.parse(stdout)));
    assert.equal(JSON.parse(stdout).agents[0].instance, 'blkio-disk.example.com');
    assert.equal(status, 1);
  });

  it('keeps its Events', () => seen.include(...RELEASED.events.blkio));
});

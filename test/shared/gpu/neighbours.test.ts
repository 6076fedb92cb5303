import assert from 'node:assert/strict';
import fc from 'fast-check';
import { asNeighbour, place } from '../../../device-plugin/allocations/place.ts';
import { plan } from '../../../device-plugin/allocations/plan.ts';
import { livePodOf, nodePod } from '../../../device-plugin/allocations/pod-cache.ts';
import { groupByPod } from '../../../device-plugin/model/allocation.ts';
import { MAX_LABELS } from '../../../shared/gpu/label-selector.ts';
import { DEFAULT_PROFILE } from '../../../shared/gpu/profile.ts';
import { budgetsByNamespace } from '../../../shared/gpu/search-budget.ts';
import { gpu, UNIT } from '../../device-plugin/gpu-pod.ts';
import { forAll } from '../../fuzz/fuzz.ts';
import { podObject, uuidOf } from '../../monitor/objects.ts';
import { avoiding, replicaOf, SPREAD, TERMINATING, TOGETHER } from './replica.ts';

const pinned = (index) => ({ annotations: { 'kube-ration.io/gpu-uuid': uuidOf(index) } });
const indexOf = ({ uuid }) => Number(uuid.slice(4, 12));

/** The agent's plan on a node with `count` GPUs. A pod's UID is its name. */
function nodeWith(count) {
  const objects = new Map();
  const seen = {
    ...{ profile: DEFAULT_PROFILE, saved: [], recovered: [], specs: new Map(), active: new Set() },
    ...{ requested: new Map(), pods: new Map(), source: { name: 'test', owns: () => true } },
    gpus: Array.from({ length: count }, (_, minor) => ({
      uuid: uuidOf(minor),
      minor,
      model: 'H100',
      memoryBytes: 320 * UNIT,
    })),
  };
  const node = {
    seen,
    /** `cores` has each container's core, or its core and memory. Gives what `where` does. */
    add(uid, cores, metadata) {
      const containers = [cores].flat().map((each, index) => ({
        name: `c${index}`,
        resources: { limits: gpu(each.core ?? each, each.memory ?? 4) },
      }));
      objects.set(uid, podObject(uid, undefined, { containers, metadata: { uid } }));
      return node.edit(uid, metadata);
    },
    edit(uid, metadata) {
      Object.assign(objects.get(uid).metadata, metadata);
      const pod = livePodOf(nodePod.parse(objects.get(uid)), DEFAULT_PROFILE.resourceNames);
      seen.pods.set(uid, pod);
      seen.requested.set(
        uid,
        pod.requests.map((each) => ({ ...each, id: `${uid}-${each.container}` })),
      );
      return node.where(uid);
    },
    remove(uid) {
      seen.pods.set(uid, 'ended');
      node.where(uid);
    },
    /** After a pass, the index of each container's GPU as a digit, or the condition. */
    where(uid) {
      const { allocations, unplaced } = plan(seen);
      seen.saved = allocations;
      const own = allocations.filter(({ consumers }) => consumers[0].podUid === uid);
      return unplaced.get(uid) ?? own.flatMap(({ grants }) => grants.map(indexOf)).join('');
    },
  };
  return node;
}

describe('replicas', () => {
  it('go to different GPUs among those in use, and take no empty one', () => {
    const node = nodeWith(3);
    assert.deepEqual(
      ['a', 'b'].map((name) => node.add(name, 20, replicaOf('web'))),
      ['0', '0'],
    );
    node.add('other', 5, pinned(1));
    assert.deepEqual(
      ['c', 'd', 'e'].map((name) => node.add(name, 20, replicaOf('web'))),
      ['1', '1', '1'],
    );
    assert.equal(node.add('f', 20, replicaOf('web')), '0');
  });

  it('that spread avoid each other before they seek the most room', () => {
    const node = nodeWith(2);
    node.add('other', 60, pinned(1));
    const spreading = { ...replicaOf('web'), annotations: SPREAD };
    assert.deepEqual(
      ['a', 'b', 'c'].map((name) => node.add(name, 25, spreading)),
      ['0', '1', '0'],
    );
    assert.equal(node.add('d', 25, spreading), '0', 'only there is room');
  });

  const owned = (kind, controller = true) => ({
    ownerReferences: [{ kind, name: 'o', uid: 'o', controller }],
  });
  for (const [who, first, second, expected] of [
    ['pods of a StatefulSet', owned('StatefulSet'), owned('StatefulSet'), '1'],
    ['two revisions of a Deployment', replicaOf('web'), replicaOf('web', 'v2'), '1'],
    ['two Deployments', replicaOf('web'), replicaOf('api'), '0'],
    [
      'Deployments of one name in two namespaces',
      replicaOf('web'),
      { ...replicaOf('web', 'v2'), namespace: 'lab' },
      '0',
    ],
    ['a terminating pod and its replacement', { ...replicaOf('web'), ...TERMINATING }, replicaOf('web'), '0'],
    ['pods with an owner that is no controller', owned('Job', false), owned('Job', false), '0'],
    ['static pods', owned('Node'), owned('Node'), '0'],
  ]) {
    it(`are ${expected === '1' ? '' : 'not '}what ${who} are`, () => {
      const node = nodeWith(2);
      node.add('first', 30, first);
      node.add('other', 5, pinned(1));
      assert.equal(node.add('second', 30, second), expected);
    });
  }

  it('share a GPU where avoiding it would send another container of the pod to an empty one', () => {
    const node = nodeWith(3);
    node.add('first', { core: 50, memory: 300 }, replicaOf('web'));
    node.add('other', 40, pinned(1));
    assert.equal(node.add('second', [50, { core: 40, memory: 100 }], replicaOf('web')), '01');
  });
});

describe('a rolling update', () => {
  /**
   * Replaces the pods `old` as the Deployment controller does, which counts no terminating pod. `picks` choose each
   * next step among those that could come: a new pod, an old one's deletion, or a terminating one's end.
   */
  function roll(node, old, metadata, { surge, unavailable, picks, lingers = false }) {
    const [left, terminating, created] = [[...old], [], []];
    const create = () => {
      const name = `${metadata.labels['pod-template-hash']}-${created.length}`;
      created.push(name);
      node.add(name, 10, metadata);
    };
    const move = (from, name) => from.splice(from.indexOf(name), 1)[0];
    const terminate = (name) => () =>
      node.edit(terminating[terminating.push(move(left, name)) - 1], TERMINATING);
    const end = (name) => () => node.remove(move(terminating, name));
    for (let step = 0; ; step++) {
      const total = left.length + created.length;
      const mayCreate = created.length < old.length && total < old.length + surge;
      const steps = [
        ...(mayCreate ? [create] : []),
        ...(total > old.length - unavailable ? left.map(terminate) : []),
        ...(lingers && mayCreate ? [] : terminating.map(end)),
      ];
      if (steps.length === 0) return created;
      steps[picks[step % picks.length] % steps.length]();
    }
  }
  const rollout = fc
    .record({ surge: fc.nat(4), unavailable: fc.nat(4), picks: fc.array(fc.nat(50), { minLength: 8 }) })
    .filter(({ surge, unavailable }) => surge + unavailable > 0);
  const start = (node, length, metadata) =>
    Array.from({ length }, (_, index) => `v1-${index}`).filter((name) => node.add(name, 10, metadata(name)));
  function assertEven(node, names) {
    const places = names.map(node.where);
    const counts = node.seen.gpus.map(({ minor }) => places.filter((each) => each === `${minor}`).length);
    assert.equal(
      counts.reduce((a, b) => a + b),
      names.length,
    );
    assert.ok(Math.max(...counts) - Math.min(...counts) <= 1, `replicas on each GPU: ${counts}`);
  }

  for (const [how, annotations, leastCore] of [
    ['that spread', SPREAD, 0],
    ['that pack, on GPUs that others use too,', {}, 1],
  ]) {
    it(`leaves replicas ${how} evenly apart, in any order of its steps, and so does the next`, () => {
      const others = fc.array(fc.integer({ min: leastCore, max: 35 }), { minLength: 2, maxLength: 4 });
      return forAll(others, fc.integer({ min: 2, max: 6 }), rollout, (cores, replicas, options) => {
        const node = nodeWith(cores.length);
        cores.forEach((core, index) => core > 0 && node.add(`other-${index}`, core, pinned(index)));
        let names = start(node, replicas, () => ({ ...replicaOf('web'), annotations }));
        for (const revision of ['v2', 'v3']) {
          names = roll(node, names, { ...replicaOf('web', revision), annotations }, options);
          assertEven(node, names);
        }
      });
    });
  }

  it('keeps replicas that pack on the GPUs that they have to themselves, if each is replaced before it has gone', () =>
    forAll(fc.integer({ min: 2, max: 4 }), rollout, (replicas, options) => {
      const node = nodeWith(replicas);
      const old = start(node, replicas, (name) => ({ ...replicaOf('web'), ...pinned(name.at(-1)) }));
      assertEven(node, roll(node, old, replicaOf('web', 'v2'), { ...options, lingers: true }));
    }));

  it('takes first the GPU that would fall empty', () => {
    const node = nodeWith(2);
    const old = start(node, 2, (name) => ({ ...replicaOf('web'), ...pinned(name.at(-1)) }));
    node.add('other', 30, pinned(1));
    assert.equal(node.add('new-0', 10, replicaOf('web', 'v2')), '0');
    node.remove(old[0]);
    assert.equal(node.add('new-1', 10, replicaOf('web', 'v2')), '1');
  });
});

describe('gpu-anti-affinity', () => {
  const db = { labels: { app: 'db' } };
  const shy = { annotations: avoiding('app=db') };

  it('takes an empty GPU to avoid a matching pod, whichever of the two came first', () => {
    for (const pods of [
      [db, shy],
      [shy, db],
    ]) {
      const node = nodeWith(2);
      assert.deepEqual(
        pods.map((metadata, index) => node.add(`p${index}`, 10, metadata)),
        ['0', '1'],
      );
    }
  });

  it('ignores other labels and other namespaces', () => {
    const node = nodeWith(2);
    node.add('web', 10, { labels: { app: 'web' } });
    node.add('foreign', 10, { ...db, annotations: avoiding('!app'), namespace: 'lab' });
    assert.equal(node.add('shy', 10, shy), '0');
  });

  it('keeps a pod waiting, with the selector and the other pod named, until that one has gone', () => {
    const node = nodeWith(2);
    node.add('db', 10, db);
    node.add('large', 95);
    assert.deepEqual(node.add('shy', 10, shy), {
      state: 'pending',
      reason: 'NoRoom',
      message:
        'anti-affinity leaves no GPU with room for container "c0" (core 10, memory 4): this pod has ' +
        'kube-ration.io/gpu-anti-affinity: "app=db", which matches pod "db"; free now: GPU-00000000 (anti-affinity), ' +
        'GPU-00000001 (core 5, memory 316)',
    });
    assert.match(node.add('too-large', 95, shy).message, /^no GPU has room/);
    node.edit('db', TERMINATING);
    assert.equal(node.where('shy').reason, 'NoRoom');
    node.remove('db');
    assert.equal(node.where('shy'), '0');
    assert.match(node.add('db-2', 10, db).message, /pod "shy" has \S+ "app=db", which matches this pod/);
  });

  it('takes labels that are unknown or too many to match', () => {
    const node = nodeWith(1);
    const labels = Object.fromEntries(
      Array.from({ length: 10 * MAX_LABELS }, (_, index) => [`k${index}`, '']),
    );
    assert.equal(node.add('wordy', 10, { labels }), '0');
    assert.match(
      node.add('shy', 10, shy).message,
      /may match pod "wordy", whose labels are unknown, or over 128/,
    );
    assert.equal(node.add('foreign', 10, { ...shy, namespace: 'lab' }), '0');
    node.seen.pods.delete('wordy');
    assert.equal(node.where('shy').reason, 'NoRoom');
    node.edit('wordy', { labels: {} });
    assert.equal(node.where('shy'), '0');
  });

  it('refuses a selector that cannot be read, and quotes it as text', () => {
    const { reason, message } = nodeWith(1).add('pod', 10, { annotations: avoiding('app: \u001b[31mdb') });
    assert.equal(reason, 'InvalidAnnotation');
    assert.match(message, /gpu-anti-affinity: "app: \\u001b\[31mdb"; write a label selector/);
  });

  it('leaves a pod on the GPU of its spec when the state file is lost', () => {
    const node = nodeWith(2);
    node.add('shy', 10, shy);
    node.add('db', 10);
    node.edit('db', db);
    for (const { id, grants } of node.seen.saved) node.seen.specs.set(id, [grants[0].uuid]);
    node.seen.saved = [];
    assert.deepEqual(['shy', 'db'].map(node.where), ['0', '0']);
  });
});

describe('gpu-together', () => {
  it('passes over a GPU that has room for only some of the shares', () => {
    const placed = (annotations) => {
      const node = nodeWith(3);
      node.add('other', 50);
      return node.add('pod', [40, 30], { annotations });
    };
    assert.deepEqual([{}, TOGETHER, SPREAD, { ...SPREAD, ...TOGETHER }].map(placed), [
      '01',
      '11',
      '12',
      '11',
    ]);
  });

  it("leaves a pod's whole GPUs apart", () => {
    assert.equal(nodeWith(2).add('pod', [30, 100, 30], { annotations: TOGETHER }), '101');
  });

  it('says whether waiting can help', () => {
    const node = nodeWith(2);
    assert.equal(node.add('large', [60, 60], { annotations: TOGETHER }).reason, 'TooLarge');
    for (const index of [0, 1]) node.add(`other-${index}`, 50, pinned(index));
    const { reason, message } = node.add('pod', [40, 30], { annotations: TOGETHER });
    assert.equal(reason, 'NoRoom');
    assert.match(message, /with all shares on one GPU \(kube-ration.io\/gpu-together\)/);
  });

  it('is true or false', () => {
    const placed = (value) =>
      nodeWith(2).add('pod', [60, 60], { annotations: { 'kube-ration.io/gpu-together': value } });
    assert.equal(placed('False'), '01');
    assert.match(placed('yes').message, /gpu-together: "yes"; write "true" or "false"/);
  });
});

describe('a container that is placed while the rest of its pod stays', () => {
  /** Places `c1` of the pod anew. */
  function placeAgain({ seen }) {
    const pod = seen.pods.get('pod');
    const pods = new Map(seen.pods).set('pod', { ...pod, requests: pod.requests.slice(1) });
    const neighbours = groupByPod(seen.saved.filter(({ id }) => id !== 'pod-c1')).map((each) =>
      asNeighbour(each, { pods }),
    );
    const placed = place(
      'pod',
      seen.requested.get('pod').slice(1),
      neighbours,
      { ...seen, pods },
      budgetsByNamespace(1000),
    );
    return placed.reason ?? indexOf(placed[0].grants[0]);
  }

  it('avoids its own pod neither as a replica nor by anti-affinity', () => {
    const node = nodeWith(2);
    node.add('pod', [20, 20], { ...replicaOf('web'), annotations: avoiding('app=web') });
    node.add('other', 5, pinned(1));
    assert.equal(placeAgain(node), 0);
  });

  it('joins it with gpu-together, and has no room if that GPU has failed', () => {
    const node = nodeWith(2);
    node.add('pod', [20, 20], { annotations: TOGETHER });
    node.add('other', 70, pinned(1));
    assert.equal(placeAgain(node), 0);
    node.seen.gpus[0].fault = 'Xid 79';
    assert.equal(placeAgain(node), 'NoRoom');
  });
});

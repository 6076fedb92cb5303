import assert from 'node:assert/strict';
import { ReservationControl } from '../../../blkio-sidecar/controls/reservation-control.ts';

const observed = (uid, volumes) => ({
  pod: { metadata: { uid }, volumes: volumes.map(({ volume }) => ({ ...volume, claimName: 'shared' })) },
  volumes,
  targets: { own: `/${uid}` },
});

/** Pods `a`, `b` and `c`, oldest first, on one claim, and disks that grant all. */
function setUp() {
  const [held, due, wants] = [new Map(), new Set(), new Map()];
  const reservations = {
    reconcile: async ({ uid, requests, unresolved }) => {
      if (unresolved.length === 0) held.set(uid, requests.map(({ value }) => value).join());
      return requests.map(({ volume, key, value }) => ({ volume, key, held: value, disks: ['8:0'] }));
    },
    forget: (uid) => held.delete(uid),
    podUids: () => [...held.keys()],
    onChange: () => undefined,
  };
  const users = ['a', 'b', 'c'];
  const control = new ReservationControl({
    reservations,
    requestPass: (uid) => due.add(uid),
    usersOf: () => users,
  });
  const outcomes = {};
  const settle = async () => {
    for (const uid of due) {
      due.delete(uid);
      if (wants.has(uid)) outcomes[uid] = control.apply(observed(uid, wants.get(uid)));
      await control.stop();
    }
  };
  const volume = (value, index) => ({
    ...{ volume: { name: `v${index}` }, capacity: {}, devices: ['8:0'] },
    reservations: [{ key: 'read-iops', asked: value, value, source: 'pod' }],
  });
  return {
    ...{ held, outcomes, reservations, control, volume },
    ask: (uid, ...values) => (wants.set(uid, values.map(volume)), due.add(uid), settle()),
    end: (uid) => (users.splice(users.indexOf(uid), 1), wants.delete(uid), control.forget(uid), settle()),
  };
}

describe("a pod's reservations", () => {
  it('count once for a volume, oldest pod first, and pass on when that pod goes', async () => {
    const { ask, end, held, outcomes } = setUp();
    await ask('a', 100n);
    await ask('b', 100n);
    await ask('c', 130n);
    assert.deepEqual(Object.fromEntries(held), { a: '100', c: '30' });
    assert.equal(outcomes.b[0].changed.reason, 'VolumeShared');
    await end('a');
    assert.deepEqual(Object.fromEntries(held), { b: '100', c: '30' });
  });

  it('count once for a claim that one pod mounts twice', async () => {
    const { ask, held } = setUp();
    await ask('a', 100n, 100n);
    assert.equal(held.get('a'), '100');
  });

  it('wait for an older pod that has had no pass since a restart', async () => {
    const { ask, held, outcomes } = setUp();
    await ask('b', 100n);
    assert.deepEqual([held.size, outcomes.b[0].condition.reason], [0, 'SharerUnknown']);
    await ask('a');
    assert.deepEqual([held.get('b'), outcomes.b[0].condition], ['100', undefined]);
  });

  it('do not make a pass wait for the disks', () => {
    const { control, reservations, volume } = setUp();
    reservations.reconcile = () => new Promise(() => undefined);
    assert.equal(control.apply(observed('a', [volume(5n, 0)]))[0].condition.reason, 'Writing');
  });

  it('report a failure of the disks, and are given up when none is asked for', async () => {
    const { ask, reservations, outcomes, held } = setUp();
    await ask('a', 100n);
    await ask('a');
    assert.equal(held.get('a'), '');
    reservations.reconcile = () => Promise.reject(new Error('EIO'));
    await ask('a', 200n);
    assert.deepEqual(outcomes.a[0].condition, { state: 'pending', reason: 'WriteFailed', message: 'EIO' });
  });
});

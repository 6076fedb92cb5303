import assert from 'node:assert/strict';
import fc from 'fast-check';
import { admit } from '../../../blkio-sidecar/disks/admission.ts';
import { withRequests } from '../../../blkio-sidecar/disks/requests.ts';
import { planWeights } from '../../../blkio-sidecar/disks/weights.ts';

const SEEDED = { seed: 20261230, numRuns: 300 };
const DISK = '8:0';
const sum = (values) => values.reduce((total, value) => total + value, 0);

describe('the weights of a disk', () => {
  const leaf = fc.record({ users: fc.nat(1), asks: fc.oneof(fc.constant(0), fc.constant(0), fc.nat(1000)) });
  const pods = fc.array(leaf, { maxLength: 150, size: 'max' });
  const nodes = fc.record({
    classes: fc.tuple(pods, pods, pods),
    services: fc.array(fc.nat(30), { minLength: 1, maxLength: 12 }),
    // As with kubelet's --cgroup-root.
    depth: fc.nat(3),
    reserved: fc.oneof(fc.constant(0.8), fc.double({ min: 0.001, max: 0.8, noNaN: true })),
    reservers: fc.oneof(fc.constant(1), fc.integer({ min: 1, max: 450 })),
  });

  /** Gives each leaf's part of the disk's capacity while all are busy, as the kernel computes it. */
  function plan({ classes, services, depth, reserved, reservers }) {
    const asking = [];
    const node = (path, kind, users, children = []) => ({
      ...{ path, kind, children },
      users: new Map(users > 0 ? [[DISK, users]] : []),
    });
    const podsIn = (path, list) =>
      list.map(({ users, asks }, i) => {
        if (asks > 0 && asking.length < reservers) asking.push([`${path}/pod${i}`, asks]);
        return node(`${path}/pod${i}`, 'pod', users);
      });
    const level = (path, left) => {
      if (left > 0)
        return [
          node(`${path}/own`, 'services', 1),
          node(`${path}/k`, 'folder', 0, level(`${path}/k`, left - 1)),
        ];
      const top = `${path}/kubepods`;
      const qos = [1, 2].map((i) => node(`${top}/${i}`, 'folder', 0, podsIn(`${top}/${i}`, classes[i])));
      return [node(top, 'folder', 0, [...podsIn(top, classes[0]), ...qos])];
    };
    const tree = [...services.map((users, i) => node(`/s${i}`, 'services', users)), ...level('', depth)];
    const asked = sum(asking.map(([, asks]) => asks));
    const fractions = new Map(asking.map(([path, asks]) => [path, (reserved * asks) / asked]));
    const weights = planWeights(tree, DISK, fractions);
    const walk = (siblings, part) =>
      siblings.flatMap((each) => {
        const own = (part * weights.get(each.path)) / sum(siblings.map(({ path }) => weights.get(path)));
        return each.children.length > 0 ? walk(each.children, own) : [{ ...each, part: own }];
      });
    return { weights, fractions, leaves: walk(tree, 0.95) };
  }

  it("give every reservation, and 7% to the node's services, in the range that the kernel takes", () => {
    fc.assert(
      fc.property(nodes, (node) => {
        const { weights, fractions, leaves } = plan(node);
        for (const weight of weights.values())
          assert.ok(Number.isInteger(weight) && weight >= 1 && weight <= 1e4);
        for (const { path, part } of leaves) assert.ok(part >= (fractions.get(path) ?? 0), path);
        assert.ok(sum(leaves.filter(({ kind }) => kind === 'services').map(({ part }) => part)) >= 0.07);
      }),
      SEEDED,
    );
  });

  it('never give a busy pod less for having a reservation', () => {
    fc.assert(
      fc.property(nodes, (node) => {
        const { fractions, leaves } = plan(node);
        const busy = leaves.filter(({ kind, users }) => kind === 'pod' && users.size > 0);
        const parts = (isReserved) =>
          busy.filter(({ path }) => fractions.has(path) === isReserved).map(({ part }) => part);
        assert.ok(Math.min(...parts(true)) >= Math.max(...parts(false)) - 0.001);
      }),
      SEEDED,
    );
  });
});

describe('admission to disks', () => {
  const CAPACITY = { 'read-iops': 1000, 'write-iops': 1000 };
  const UIDS = ['a', 'b', 'c', 'd', 'e'];
  const DISKS = { a: ['x'], b: ['x'], c: ['x', 'y'], d: ['y'], e: ['x'] };
  const facts = { cgroups: new Set(UIDS), foreignDisks: new Set() };
  const edits = fc.array(
    fc.record({
      uid: fc.constantFrom(...UIDS),
      wants: fc.dictionary(fc.constantFrom('read-iops', 'write-iops'), fc.integer({ min: 1, max: 900 })),
    }),
    { maxLength: 30, size: 'max' },
  );
  const heldOn = (reservations, disk) =>
    sum(reservations.map(({ disks, held }) => (disks.includes(disk) ? held : 0)));

  function afterEachEdit(check) {
    fc.assert(
      fc.property(edits, (list) => {
        let before = [];
        for (const { uid, wants } of list) {
          const requests = Object.entries(wants).map(([key, wanted]) => ({
            ...{ uid, cgroup: uid, volume: 'data', key, wanted, disks: DISKS[uid] },
            ...{ classCapacity: CAPACITY, flagCapacity: {} },
          }));
          const admission = admit(withRequests(before, 'blkio', [{ uid, requests, unresolved: [] }]), facts);
          check(admission, before);
          before = admission.reservations;
        }
      }),
      SEEDED,
    );
  }

  it('never grants more than 80% of a disk, and reserves on it what it has granted', () => {
    afterEachEdit(({ reservations, disks }) => {
      for (const disk of ['x', 'y']) {
        assert.ok(heldOn(reservations, disk) <= 800);
        const planned = sum([...(disks.get(disk)?.fractions.values() ?? [])]);
        assert.equal(Math.round(1000 * planned), heldOn(reservations, disk));
      }
    });
  });

  it('takes nothing back that is still wanted', () => {
    afterEachEdit(({ reservations }, before) => {
      for (const { uid, key, held, wanted } of reservations) {
        const old = before.find((each) => each.uid === uid && each.key === key);
        assert.ok(held >= Math.min(old?.held ?? 0, wanted));
      }
    });
  });

  it('refuses only what has no room, and says so', () => {
    afterEachEdit(({ reservations, conditions }) => {
      const waiting = reservations.filter(({ held, wanted }) => held < wanted);
      assert.equal(conditions.size, waiting.length);
      for (const { disks, held, wanted } of waiting)
        assert.ok(disks.some((disk) => heldOn(reservations, disk) + wanted - held > 800));
    });
  });

  it('decides the same again, as another sidecar would', () => {
    afterEachEdit(({ reservations }) =>
      assert.deepEqual(admit(reservations, facts).reservations, reservations),
    );
  });
});

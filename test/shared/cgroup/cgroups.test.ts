import assert from 'node:assert/strict';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import sinon from 'sinon';
import { CgroupFs, Cgroups } from '../../../shared/cgroup/index.ts';
import { RationError } from '../../../shared/service/index.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { NodeTree } from '../../fakes/node-tree.ts';

const UID = '7c0e9d52-3b1a-4f68-9a47-d2e5b8c1f063';
const ID = 'c0'.repeat(32);
const POD = `/kubepods/pod${UID}`;

describe('Cgroups', () => {
  const scratch = useScratch();
  const discover = (tree, fs) => Cgroups.discover({ procRoot: tree.procRoot, fs });

  it('chooses the tree for each controller on its own', async () => {
    const tree = new NodeTree(scratch.dir(), { mode: 'hybrid' });
    tree.unmount(tree.trees[0].path);
    writeTree(tree.trees.at(-1).path, { 'cgroup.controllers': 'io\n' });
    const cgroups = await discover(tree);

    assert.deepEqual(
      ['io', 'memory', 'cpu'].map((name) => cgroups.hierarchy(name).version),
      [2, 1, 1],
    );
    assert.throws(() => cgroups.hierarchy('cpuset'), { code: 'unsupported', message: /cpuset controller/ });
  });

  it("prefers the host's tree to the container's own view of it", async () => {
    const tree = new NodeTree(scratch.dir());
    const host = join(tree.root, 'host/sys/fs/cgroup');
    writeTree(host, { 'cgroup.controllers': 'io pids\n' });
    tree.mount(host, { device: '0:30', fsType: 'cgroup2', root: '/../../..' });

    assert.equal((await discover(tree)).hierarchy('io').mountPoint, host);
  });

  it('names all three attempts when a container has no cgroup', async () => {
    const tree = new NodeTree(scratch.dir());
    const search = (await discover(tree)).ofContainer({ id: ID, pid: 77, cgroupsPath: `${POD}/${ID}` });

    await assert.rejects(search, {
      code: 'not-found',
      message:
        `found no cgroup for container ${ID}: tried the runtime's path (${tree.ioDir(POD)}/${ID} does not exist), ` +
        `its first process (cannot read ${tree.procRoot}/77/cgroup: ENOENT), a search of ${tree.trees[0].path}`,
    });
  });

  it('does not follow a runtime path out of the tree', async () => {
    const cgroups = await discover(new NodeTree(scratch.dir()));
    await assert.rejects(
      cgroups.ofContainer({ id: ID, cgroupsPath: '/../..' }),
      /"\/..\/.." is not an absolute path/,
    );
  });

  it('finds a pod that appears after an earlier search, and loses one that has gone', async () => {
    const tree = new NodeTree(scratch.dir());
    const cgroups = await discover(tree);
    await assert.rejects(cgroups.ofPod(UID), { code: 'not-found', message: /searched/ });
    tree.cgroup(POD);
    assert.equal((await cgroups.ofPod(UID)).dir, tree.ioDir(POD));
    rmSync(tree.ioDir(POD), { recursive: true });
    await assert.rejects(cgroups.ofPod(UID), { code: 'not-found' });
  });

  for (const [pid, which] of [
    [5, 'processes'],
    [0, 'processes outside our pid namespace'],
  ]) {
    it(`takes the twin that has ${which}, and refuses to guess when neither has`, async () => {
      const tree = new NodeTree(scratch.dir());
      const twin = `/kubepods.slice/kubepods-pod${UID.replaceAll('-', '_')}.slice`;
      tree.cgroup(POD);
      tree.cgroup(twin);
      const cgroups = await discover(tree);
      await assert.rejects(cgroups.ofPod(UID), { code: 'ambiguous' });
      tree.process(pid, `${twin}/x`);
      assert.equal((await cgroups.ofPod(UID)).dir, tree.ioDir(twin));
    });
  }

  it("searches past a user's cgroup that it may not list, but past no other failure", async () => {
    const tree = new NodeTree(scratch.dir());
    for (const path of [POD, '/user.slice/private']) tree.cgroup(path);
    const failingWith = (code) => {
      const fs = new CgroupFs();
      sinon
        .stub(fs, 'children')
        .callThrough()
        .withArgs(tree.ioDir('/user.slice/private'))
        .rejects(new RationError('unreadable', code, { cause: Object.assign(new Error(), { code }) }));
      return discover(tree, fs);
    };

    assert.equal((await (await failingWith('EACCES')).ofPod(UID)).dir, tree.ioDir(POD));
    await assert.rejects((await failingWith('EMFILE')).ofPod(UID), /EMFILE/);
  });

  it('reports a pid file that cannot be read, in the cgroup or below it', async () => {
    const tree = new NodeTree(scratch.dir());
    tree.process(5, POD);
    mkdirSync(tree.ioDir(`${POD}/child/cgroup.procs`), { recursive: true });
    const cgroups = await discover(tree);
    const pod = await cgroups.ofPod(UID);
    await assert.rejects(cgroups.pids(pod), { code: 'unreadable', message: /child\/cgroup.procs: EISDIR/ });
    rmSync(pod.dir, { recursive: true });
    await assert.rejects(cgroups.pids(pod), { code: 'not-found' });
  });

  it('asks for hostPID when the kernel shows pids as 0', async () => {
    const tree = new NodeTree(scratch.dir());
    tree.process(0, POD);
    const cgroups = await discover(tree);
    await assert.rejects(cgroups.pids(await cgroups.ofPod(UID)), /hostPID/);
  });

  it('gives processes, not threads, for a threaded cgroup', async () => {
    const tree = new NodeTree(scratch.dir());
    tree.cgroup(POD);
    writeTree(tree.ioDir(POD), { 'cgroup.threads': '31\n32\n33\n' });
    writeTree(tree.procRoot, { '31/status': 'Name:\tx\nTgid:\t30\n', '32/status': 'Name:\tx\nTgid:\t30\n' });
    const fs = new CgroupFs();
    sinon.stub(fs, 'procsOfLeaf').returns(undefined);
    sinon
      .stub(fs, 'read')
      .callThrough()
      .withArgs(sinon.match.any, 'cgroup.procs')
      .rejects(new RationError('unsupported', 'ENOTSUP'));
    const cgroups = await discover(tree, fs);

    assert.deepEqual(await cgroups.pids(await cgroups.ofPod(UID)), [30]);
  });
});

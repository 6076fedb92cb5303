import assert from 'node:assert/strict';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect, promisify } from 'node:util';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import sinon from 'sinon';
import { CriClient } from '../../../shared/cri/index.ts';
import { useScratch } from '../../scratch.ts';
import { runningClock } from '../../fakes/running-clock.ts';
import { Runtime } from '../../fakes/runtime.ts';

const pod = { metadata: { uid: 'uid-1', name: 'db-0', namespace: 'shop' } };

describe('CriClient', () => {
  const scratch = useScratch();
  function client(options) {
    const cri = new CriClient(options);
    scratch.defer(() => cri.close());
    return cri;
  }
  async function listen(name) {
    const runtime = await Runtime.listen(join(scratch.dir(), 'cri.sock'), name);
    scratch.defer(() => runtime.stop());
    return runtime;
  }
  async function connected(options) {
    const runtime = await listen();
    return { runtime, cri: client({ endpoint: runtime.endpoint, ...options }) };
  }

  it('passes over a missing socket and one that serves no CRI', async () => {
    const [missing, docker] = ['missing.sock', 'docker.sock'].map((name) => join(scratch.dir(), name));
    const server = new Server();
    await promisify(server.bindAsync.bind(server))(`unix://${docker}`, ServerCredentials.createInsecure());
    scratch.defer(() => server.forceShutdown());
    const [crio, later] = [await listen('cri-o'), await listen()];

    const version = await client({
      candidates: [missing, docker, crio.socketPath, later.socketPath],
    }).version();
    assert.deepEqual(version, { endpoint: crio.endpoint, name: 'cri-o', version: '0.0.0-fake' });
  });

  it('names each socket that it tried, and finds a runtime that starts later', async () => {
    const dir = scratch.dir();
    const cri = client({ candidates: [join(dir, 'a.sock'), join(dir, 'b.sock')] });
    await assert.rejects(cri.list(), {
      code: 'unavailable',
      message: /a\.sock: ENOENT.*b\.sock: ENOENT.*--cri-endpoint/,
    });
    const runtime = await Runtime.listen(join(dir, 'b.sock'));
    scratch.defer(() => runtime.stop());
    assert.deepEqual(await cri.list(), []);
  });

  it('refuses an endpoint that is not a unix socket', () => {
    for (const endpoint of ['tcp://localhost:1', '', 'unix://']) {
      assert.throws(() => new CriClient({ endpoint }), /not a unix socket/);
    }
  });

  it('works on the first call after a runtime restart, whether or not it noticed the outage', async () => {
    const { runtime, cri } = await connected();
    await cri.list();
    runtime.stop();
    await runtime.start();
    assert.deepEqual(await cri.list(), []);
    runtime.stop();
    for (let i = 0; i < 3; i++) await assert.rejects(cri.list(), { code: 'unavailable' });
    await runtime.start();
    assert.deepEqual(await cri.list(), []);
  });

  it('leaves no connection behind for the calls that failed while the runtime was away', async () => {
    const clock = runningClock(scratch);
    const { runtime, cri } = await connected();
    runtime.stop();
    for (let i = 0; i < 20; i++) await assert.rejects(cri.list(), { code: 'unavailable' });
    await sleep(200);
    let connections = 0;
    const listener = createServer((socket) => (connections++, socket.destroy())).listen(runtime.socketPath);
    scratch.defer(() => listener.close());
    // gRPC's own back-off begins at about a second.
    await clock.tickAsync(1500);
    await sleep(100);
    assert.equal(connections, 0);
  });

  it('gives up on a runtime that does not answer', async () => {
    const { runtime, cri } = await connected({ timeoutMs: 1000 });
    await cri.version();
    runtime.hang = true;
    const calls = [cri.version(), cri.list(), cri.inspect('a'), cri.updateResources('a', {})];
    await Promise.all(calls.map((call) => assert.rejects(call, /no answer within 1000 ms/)));
  });

  it('takes a reply of 15 MiB, and reads a list above 16 pod by pod', async () => {
    const { runtime, cri } = await connected({ timeoutMs: 20_000 });
    const large = ['a', 'b'].map((uid) => runtime.add({ metadata: { uid, name: uid } }, uid));
    runtime.add(pod, 'main');
    const pad = (mib) => ({ padding: 'x'.repeat(mib * 2 ** 20) });
    const names = async (list) => (await list).map(({ name }) => name);
    const lists = sinon.spy(runtime.containers, 'values');

    Object.assign(large[0].labels, pad(15));
    assert.deepEqual([await names(cri.list()), lists.callCount], [['a', 'b', 'main'], 1]);
    Object.assign(large[1].labels, pad(2));
    assert.deepEqual(await names(cri.list()), ['a', 'b', 'main']);

    for (const {
      labels,
      pod: { metadata },
    } of large) {
      metadata.annotations = { padding: labels.padding };
      delete labels.padding;
    }
    assert.deepEqual(await names(cri.listPods()), ['a', 'b', 'db-0']);
    Object.assign(large[0].labels, pad(17));
    await assert.rejects(cri.list({ podUid: 'a' }), /larger than max/);
  });

  it('reads the spec of a container up to its bound, and knows a larger one without it', async () => {
    const { runtime, cri } = await connected({ timeoutMs: 20_000, maxSpecBytes: 2 ** 20 });
    const large = runtime.add(pod, 'main', { info: '{"pid":12}'.padEnd(2 * 2 ** 20) });
    assert.equal((await client({ endpoint: runtime.endpoint }).inspect(large.id)).pid, 12);
    for (const [bytes, pid] of [
      [2 ** 20 - 1000, 12],
      [10 * 2 ** 20, undefined],
      [20 * 2 ** 20, undefined],
    ]) {
      const { id } = runtime.add(pod, 'main', { info: '{"pid":12}'.padEnd(bytes) });
      const found = await cri.inspect(id);
      assert.deepEqual([found.id, found.state, found.pid], [id, 'running', pid]);
    }
  });

  it('lists by state and pod', async () => {
    const { runtime, cri } = await connected();
    const running = runtime.add(pod, 'main');
    const created = runtime.add(pod, 'next', { state: 'created' });
    runtime.add({ metadata: { ...pod.metadata, uid: 'uid-2' } }, 'other', { state: 'exited' });
    const ids = async (filter) => (await cri.list(filter)).map(({ id }) => id);

    assert.deepEqual(await ids({ state: 'created' }), [created.id]);
    assert.deepEqual(await ids({ podUid: 'uid-1' }), [running.id, created.id]);
  });

  it("keeps nothing of a container's spec but its cgroup, even when the spec is broken", async () => {
    const { runtime, cri } = await connected();
    const { id } = runtime.add(pod, 'main', { pid: 12, cgroupsPath: '/kubepods/x' });
    const broken = runtime.add(pod, 'main', { info: '{"env": PASSWORD=hunter2' });

    assert.deepEqual(await cri.inspect(`containerd://${id}`), {
      ...{
        id,
        name: 'main',
        attempt: 0,
        state: 'running',
        podUid: 'uid-1',
        podName: 'db-0',
        podNamespace: 'shop',
      },
      ...{ pid: 12, cgroupsPath: '/kubepods/x' },
    });
    assert.doesNotMatch(inspect(await cri.inspect(broken.id), { depth: null }), /hunter2/);
    await assert.rejects(cri.inspect('ff'), { code: 'not-found' });
  });

  it("joins kubelet's mounts with the spec's, and tells where root filesystems lie", async () => {
    const { runtime, cri } = await connected();
    const mounts = [
      { containerPath: '/0', hostPath: '/link', source: '/data' },
      { containerPath: '/1', hostPath: '', source: '/sandbox/hostname' },
    ];
    assert.deepEqual(await cri.mountsOf(runtime.add(pod, 'main', { mounts }).id), mounts);
    const broken = runtime.add(pod, 'main', { mounts, info: '{' });
    assert.deepEqual(await cri.mountsOf(broken.id), [
      { containerPath: '/0', hostPath: '/link', source: undefined },
    ]);
    assert.equal(await cri.rootFsFolder(), undefined);
    runtime.rootFsFolder = '/var/lib/snapshots';
    assert.equal(await cri.rootFsFolder(), '/var/lib/snapshots');
  });

  it('finds a container by a unique prefix, and lists the candidates of an ambiguous one', async () => {
    const { runtime, cri } = await connected();
    const first = runtime.add(pod, 'one', { id: 'ab1'.padEnd(64, '0') });
    runtime.add(pod, 'two', { id: 'ab2'.padEnd(64, '0') });

    assert.equal((await cri.find(' cri-o://AB1\n')).id, first.id);
    await assert.rejects(cri.find('ab'), { code: 'ambiguous', message: /shop\/db-0 one.*shop\/db-0 two/ });
    await assert.rejects(cri.find('ac'), { code: 'not-found' });
    for (const bad of ['', 'containerd://', '../x', 'db-0'])
      await assert.rejects(cri.find(bad), { code: 'invalid' });
  });

  describe('features', () => {
    const unknown = { cdi: undefined, cdiSpecDirs: undefined, defaultRuntime: undefined };
    async function featuresOf(name, version, config) {
      const runtime = Object.assign(await listen(name), { version, config });
      return client({ endpoint: runtime.endpoint }).features();
    }

    it("reads containerd's settings, and keeps none of its passwords", async () => {
      const runtimes = { runc: {}, gpu: { options: { BinaryName: '/usr/bin/nvidia-container-runtime' } } };
      const config = {
        containerd: { defaultRuntimeName: 'gpu', runtimes },
        registry: { configs: { 'registry.test': { auth: { password: 'hunter2' } } } },
        enableCDI: false,
        cdiSpecDirs: ['/etc/cdi'],
      };
      assert.deepEqual(await featuresOf('containerd', 'v1.7.24', config), {
        cdi: false,
        cdiSpecDirs: ['/etc/cdi'],
        defaultRuntime: { name: 'gpu', program: '/usr/bin/nvidia-container-runtime' },
      });
    });

    it("reads CRI-O's settings, and knows that it has CDI when it shows none", async () => {
      const crio = {
        CDISpecDirs: ['/run/cdi'],
        DefaultRuntime: 'crun',
        Runtimes: { crun: { RuntimePath: '' } },
      };
      assert.deepEqual(await featuresOf('cri-o', '1.33.0', { crio }), {
        cdi: true,
        cdiSpecDirs: ['/run/cdi'],
        defaultRuntime: { name: 'crun', program: undefined },
      });
      assert.deepEqual(await featuresOf('cri-o', '1.30.4', { sandboxImage: 'pause' }), {
        ...unknown,
        cdi: true,
      });
    });

    for (const [name, version, config, cdi] of [
      ['containerd', '1.6.20~ds1', {}, false],
      ['containerd', 'v1.7.1', { enableCDI: true }, false],
      ['containerd', 'v1.7.2-k3s1', { enableCDI: true }, true],
      ['containerd', 'v2.3.0', { enableCDI: null }, true],
      ['containerd', 'v2.3.0', '{"broken', undefined],
      ['cri-o', '1.27.1', {}, false],
      ['docker', '28.0.1', '', undefined],
    ]) {
      it(`says that CDI is ${cdi} for ${name} ${version} with ${JSON.stringify(config)}`, async () => {
        assert.deepEqual(await featuresOf(name, version, config), { ...unknown, cdi });
      });
    }
  });

  it('refuses a swap limit that CRI-O would ignore, and changes nothing then', async () => {
    const { runtime, cri } = await connected();
    const { id } = runtime.add(pod, 'main');
    const withSwap = { memoryLimitInBytes: 2 ** 30, memorySwapLimitInBytes: 2 ** 31 };
    await cri.updateResources(id, withSwap);
    runtime.name = 'cri-o';
    for (const linux of [withSwap, { memorySwapLimitInBytes: -1 }])
      await assert.rejects(cri.updateResources(id, linux), {
        code: 'unsupported',
        message: /memory\.swap\.max/,
      });
    await cri.updateResources(id, { ...withSwap, memorySwapLimitInBytes: 2 ** 30 });
    assert.deepEqual(
      runtime.updates.map(({ linux }) => Number(linux.memorySwapLimitInBytes)),
      [2 ** 31, 2 ** 30],
    );
  });

  it('sends only the resources that were given', async () => {
    const { runtime, cri } = await connected();
    await cri.updateResources(runtime.add(pod, 'main').id, {
      cpusetCpus: '1-2',
      memoryLimitInBytes: 2 ** 40,
    });
    const { cpusetCpus, memoryLimitInBytes, cpuQuota } = runtime.updates[0].linux;
    assert.deepEqual([cpusetCpus, memoryLimitInBytes, cpuQuota], ['1-2', String(2 ** 40), '0']);
  });
});

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { existsSync, mkdtempSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { eventually } from '../eventually.ts';
import { cgroupParents, isCgroupV2 } from '../lab/cgroups.ts';
import { exitOf, which } from '../lab/command.ts';
import { CSI_DRIVER, Lab } from '../lab/lab.ts';
import { PROJECT_ROOT, tsxCommand } from '../lab/layout.ts';
import { TOOLS } from '../lab/prerequisites.ts';
import { useScratch } from '../scratch.ts';

describe('the lab', () => {
  const lab = Lab.current();
  const volumes = [];
  let namespace;

  before(async () => (namespace = await lab.namespace()));
  after(async () => {
    await namespace.delete();
    await Promise.all(volumes.map((volume) => volume.release()));
  });

  async function make(kind, options) {
    const volume = await lab[kind]({ namespace, ...options });
    volumes.push(volume);
    return volume;
  }

  /** What a pod finds at `/mnt/NAME`. */
  async function mountIn(pod, name) {
    const mountinfo = await lab.exec(pod, 'main', ['grep', ` /mnt/${name} `, '/proc/self/mountinfo']);
    const fields = mountinfo.trim().split(' ');
    return { device: fields[2], fs: fields.at(-3) };
  }

  async function rawDeviceIn(pod, name) {
    const hex = await lab.exec(pod, 'main', ['stat', '-c', '%t:%T', `/dev/${name}`]);
    return hex.replace(/\w+/g, (number) => parseInt(number, 16)).trim();
  }

  it('runs a pod, and gives its output and events', async () => {
    const pod = await lab.create(lab.pod({ namespace, script: 'echo hello', restartPolicy: 'Never' }));
    await lab.waitSucceeded(pod);
    assert.equal(await lab.logs(pod), 'hello\n');
    await eventually(async () =>
      assert.ok((await lab.events(pod)).some(({ reason }) => reason === 'Started')),
    );
  });

  it('says why a pod does not run', async () => {
    const pod = await lab.create(lab.pod({ namespace, limits: { 'lab.test/absent': 1 } }));
    await eventually(async () => assert.notDeepEqual(await lab.events(pod), []), lab.patience);
    await assert.rejects(lab.waitRunning(pod, { timeoutMs: 0 }), /Insufficient lab.test\/absent/);
  });

  it('keeps a pod running while kubelet, containerd and the API server restart', async () => {
    const pod = await lab.startPod({ namespace });
    for (const daemon of [lab.kubelet, lab.containerd, lab.apiServer]) {
      const { pid } = daemon;
      await daemon.restart();
      assert.notEqual(daemon.pid, pid);
    }
    await lab.startPod({ namespace });
    assert.deepEqual(
      (await lab.get(pod)).status.containerStatuses[0].state,
      pod.status.containerStatuses[0].state,
    );
  });

  describe('its volumes', () => {
    let all, sharedDisk, pod;

    before(async () => {
      sharedDisk = await lab.disk();
      const wanted = {
        local: ['localVolume'],
        'local-raw': ['localVolume', { block: true }],
        claimed: ['csiVolume'],
        other: ['csiVolume', { driver: 'other.lab.test' }],
        generic: ['ephemeralVolume', { storageClass: await lab.storageClass() }],
        inline: ['inlineVolume'],
        bound: ['csiVolume', { block: true }],
        made: ['csiVolume', { block: true, attributes: { publish: 'mknod' } }],
        share: ['csiVolume', { fs: 'tmpfs' }],
        a: ['csiVolume', { disk: sharedDisk }],
        b: ['csiVolume', { disk: sharedDisk }],
      };
      const made = Object.entries(wanted).map(async ([name, recipe]) => [name, await make(...recipe)]);
      all = Object.fromEntries(await Promise.all(made));
      pod = await lab.startPod({ namespace, volumes: all });
    });

    it('backs local volumes with loop devices', async () => {
      assert.deepEqual(await mountIn(pod, 'local'), { device: all.local.device, fs: 'ext4' });
      assert.equal(await rawDeviceIn(pod, 'local-raw'), all['local-raw'].device);
    });

    it('mounts claimed, generic ephemeral and inline CSI volumes, under two driver names at once', async () => {
      for (const name of ['claimed', 'other', 'generic', 'inline'])
        assert.deepEqual(await mountIn(pod, name), { device: all[name].device, fs: 'ext4' }, name);
      assert.deepEqual(
        [all.claimed.pv.spec.csi.driver, all.other.pv.spec.csi.driver],
        [CSI_DRIVER, 'other.lab.test'],
      );
    });

    it('publishes raw block CSI volumes by bind mount and by mknod', async () => {
      for (const name of ['bound', 'made'])
        assert.equal(await rawDeviceIn(pod, name), all[name].device, name);
    });

    it('serves a CSI volume that has no block device', async () => {
      const { device, fs } = await mountIn(pod, 'share');
      assert.equal(fs, 'tmpfs');
      assert.match(device, /^0:/);
    });

    it('keeps two CSI volumes on one device apart', async () => {
      for (const name of ['a', 'b']) assert.equal((await mountIn(pod, name)).device, sharedDisk.device);
      assert.equal(await lab.exec(pod, 'main', ['sh', '-c', 'touch /mnt/a/file; ls /mnt/b']), '');
    });

    it('lets go of a device after its pod', async () => {
      const file = readFileSync(`/sys/dev/block/${sharedDisk.device}/loop/backing_file`, 'utf8').trim();
      await lab.delete(pod);
      sharedDisk.release();
      await eventually(
        async () => assert.ok(!(await lab.run(['losetup', '--list'])).includes(file)),
        lab.patience,
      );
    });
  });
});

describe('the launcher', function () {
  // Its labs share the CPU time of the one that they run in.
  this.timeout(600_000);
  const scratch = useScratch();
  const launched = [];
  const TENANT = tsxCommand('test/lab/busy-tenant.ts');
  const pidNamespace = (pid) => readlinkSync(`/proc/${pid}/ns/pid`);

  after(() => Promise.all(launched.map(({ child, exited }) => child.kill('SIGTERM') && exited)));

  /**
   * Starts a lab within this one, where it alone can be the cause of what is left over. It leads a process
   * group, as a terminal's job does.
   */
  function launch(command, env = {}, tmp = mkdtempSync(join(tmpdir(), 'inner-'))) {
    const [node, ...args] = [...tsxCommand('test/lab/main.ts'), ...command];
    const child = spawn(node, args, { detached: true, env: { ...process.env, TMPDIR: tmp, ...env } });
    const inner = { child, tmp, output: '', exited: exitOf(child) };
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (inner.output += text));
    launched.push(inner);
    return inner;
  }

  /** An environment with the system's tools, but neither Kubernetes nor a way to get it. */
  function withoutPrograms() {
    const bin = scratch.dir();
    for (const tool of TOOLS) symlinkSync(which(tool), join(bin, tool));
    symlinkSync(which('true'), join(bin, 'true'));
    return { PATH: bin, RATION_LAB_CACHE: scratch.dir() };
  }

  const labFolders = (tmp) => readdirSync(tmp).filter((name) => name.startsWith('ration-lab-'));

  /** Waits until a lab prints `pattern`, and gives a function that lists what exists of that lab. */
  async function watch(inner, pattern) {
    await eventually(() => assert.match(inner.output, pattern), { timeoutMs: 400_000 });
    const [name] = labFolders(inner.tmp);
    const cgroups = cgroupParents().map((parent) => join(parent, name));
    const namespace = await eventually(() => {
      const procs = join(cgroups[0], isCgroupV2() ? 'daemons' : '', 'cgroup.procs');
      const namespaces = readFileSync(procs, 'utf8').trim().split('\n').map(pidNamespace);
      return namespaces.find((found) => found !== pidNamespace('self'));
    });
    const loops = (/^busy (.*)/m.exec(inner.output)?.[1].split(' ') ?? []).map(loopIdentity);
    return () => ({
      folders: labFolders(inner.tmp),
      cgroups: cgroups.filter((dir) => existsSync(dir)),
      processes: processesIn(namespace),
      loops: loops.filter((loop) => loopIdentity(loop.split('#')[0]) === loop),
      mounts: readFileSync('/proc/self/mountinfo', 'utf8').match(new RegExp(`.*${name}.*`, 'g')) ?? [],
    });
  }

  function processesIn(namespace) {
    return readdirSync('/proc').filter((pid) => {
      try {
        return /^\d+$/.test(pid) && pidNamespace(pid) === namespace;
      } catch {
        return false;
      }
    });
  }

  /** Another lab may take a loop device as soon as it is free; the kernel then gives it a new sequence number. */
  function loopIdentity(path) {
    return `${path}#${readFileSync(`/sys/block/${basename(path)}/diskseq`, 'utf8').trim()}`;
  }

  const NOTHING = { folders: [], cgroups: [], processes: [], loops: [], mounts: [] };

  async function busyLab() {
    const inner = launch(TENANT);
    const remains = await watch(inner, /^busy .*\n/m);
    assert.equal(remains().loops.length, 3, "two volumes and kubelet's hold on the raw one");
    assert.ok(remains().processes.length > 6);
    return { ...inner, remains };
  }

  describe('with a pod and its volumes in use', () => {
    let finishing, interrupted, killed;

    // Side by side, as a lab spends much of its start waiting. Each must also survive the end of the others.
    before(async () => {
      [finishing, interrupted, killed] = await Promise.all([busyLab(), busyLab(), busyLab()]);
    });

    it("exits with its command's status, and leaves nothing", async () => {
      finishing.child.stdin.end('7');
      assert.equal(await finishing.exited, 7);
      assert.deepEqual(finishing.remains(), NOTHING);
    });

    it('leaves nothing after Ctrl-C', async () => {
      process.kill(-interrupted.child.pid, 'SIGINT');
      assert.equal(await interrupted.exited, 130);
      assert.deepEqual(interrupted.remains(), NOTHING);
    });

    it('spares a live lab, takes its processes along when killed, and has the next run remove the rest', async () => {
      const { child, tmp, remains } = killed;
      const sweep = () => launch(['true'], withoutPrograms(), tmp).exited;
      await sweep();
      assert.equal(remains().loops.length, 3);

      child.kill('SIGKILL');
      await eventually(() => assert.deepEqual(remains().processes, []));
      await sweep();
      assert.deepEqual(remains(), NOTHING);
    });
  });

  it('leaves nothing after SIGTERM during start-up', async () => {
    const inner = launch(TENANT);
    const remains = await watch(inner, /starting Kubernetes/);
    inner.child.kill('SIGTERM');
    assert.equal(await inner.exited, 143);
    assert.deepEqual(remains(), NOTHING);
  });

  it('says which programs it cannot obtain, and why', async () => {
    const inner = launch(['true'], withoutPrograms());
    assert.equal(await inner.exited, 1);
    assert.match(inner.output, /cannot obtain kubelet.*micromamba.* is not on PATH/);
  });

  it('fails the test and the run in which a program crashes, keeps the logs, and only counts a known crash', async () => {
    const mocha = `"$0" node_modules/mocha/bin/mocha.js --no-config --node-option import=tsx --timeout 0`;
    const suite = '--require ./test/lab/crash-hooks.ts test/lab/crashing-suite.ts';
    const inner = launch(['sh', '-c', `cd "$1"; ${mocha} ${suite}; true`, process.execPath, PROJECT_ROOT]);
    assert.equal(await inner.exited, 1, inner.output);
    assert.match(
      inner.output,
      /2 passing.*\n +1 failing\n+ +1\) "after each" hook.* for "loses kubelet and an agent"/,
    );
    assert.match(inner.output, /^lab: kubelet crashed with status 137/m);
    assert.match(inner.output, /^lab: ration monitor crashed with status 137/m);
    assert.match(inner.output, /^lab: known crash, [1-9]\d* ×: kubelet started without its runtime$/m);

    const [, kept] = /^lab: the logs are kept in (.*)$/m.exec(inner.output);
    const agentLog = readdirSync(kept).find((name) => name.endsWith('-ration-monitor.log'));
    assert.match(readFileSync(join(kept, agentLog), 'utf8'), /"level":/);
    assert.match(readFileSync(join(kept, 'kubelet.log'), 'utf8'), /Started kubelet/);
    assert.deepEqual(labFolders(inner.tmp), []);
  });

  it('shows the log of a daemon that does not come up', async () => {
    const bin = scratch.dir();
    const script = '#!/bin/sh\n[ "$1" = --version ] && echo 3.5.0 && exit\necho "out of luck"; exit 1\n';
    writeFileSync(join(bin, 'etcd'), script, { mode: 0o755 });
    const inner = launch(['true'], { PATH: `${bin}:${process.env.PATH}` });
    assert.equal(await inner.exited, 1);
    assert.match(inner.output, /etcd did not come up: it exited with 1\nIts log ends:\nout of luck/);
    assert.deepEqual(labFolders(inner.tmp), []);
  });
});

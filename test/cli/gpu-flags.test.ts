import assert from 'node:assert/strict';
import { Command } from 'commander';
import { applyGpuManagerFlags } from '../../cli/gpu-manager-flags.ts';
import { addGpuCommand } from '../../cli/gpu.ts';

/** Parses the flags of `ration gpu`, and starts no agent. */
function parse(line) {
  const program = new Command().exitOverride().configureOutput({ writeErr: () => undefined });
  addGpuCommand(program);
  const [command] = program.commands;
  let settings;
  command.action(() => void (settings = applyGpuManagerFlags(command)));
  program.parse(['gpu', ...line.split(' ')], { from: 'user' });
  return { ...command.opts(), ...settings };
}
const compat = (line) => parse(`--compat gpu-manager ${line}`.trim());

describe('the flags of ration gpu', () => {
  it("take the command line of gpu-manager's image, with a note for each flag that has no effect", () => {
    const { nodeName, logLevel, gpuManager, notes } = compat(
      '--extra-config=/etc/gpu-manager/extra-config.json --v=4 --hostname-override=Node-1 --share-mode=true ' +
        '--volume-config=/etc/gpu-manager/volume.conf --log-dir=/var/log/gpu-manager --query-addr=0.0.0.0 --logtostderr=false',
    );
    assert.deepEqual([nodeName, logLevel, gpuManager.shareMode], ['node-1', 'info', true]);
    assert.deepEqual(gpuManager.query, { host: '0.0.0.0', port: 5678 });
    assert.deepEqual(
      notes.map((note) => /^(\S+) has no effect: ./.exec(note)[1]),
      ['--extra-config', '--volume-config', '--logtostderr', '--log-dir'],
    );
  });

  it("map gpu-manager's onto ours, with underscores too", () => {
    const flags = compat(
      '--device_plugin_path=/data/kubelet/device-plugins/ --container-runtime-endpoint unix:///run/crio/crio.sock -v 6 ' +
        '--sample-period=2 --runtime-request-timeout=1m30s --query_port=9000 --share-mode=false --node-labels=a=b,c.io/d= --log_dir=/x',
    );
    assert.deepEqual(
      [
        flags.devicePluginDir,
        flags.criEndpoint,
        flags.logLevel,
        flags.sampleSeconds,
        flags.criTimeoutMs,
        flags.notes.length,
      ],
      ['/data/kubelet/device-plugins', '/run/crio/crio.sock', 'debug', 2, 90_000, 1],
    );
    assert.deepEqual(flags.gpuManager, {
      query: { port: 9000 },
      shareMode: false,
      nodeLabels: { a: 'b', 'c.io/d': '' },
    });
  });

  it("take gpu-manager's cgroup driver as ours", () => {
    for (const name of ['--cgroup-driver', '--cgroup_driver'])
      assert.equal(compat(`${name}=systemd`).cgroupDriver, 'systemd');
    const { cgroupDriver, notes } = compat('--cgroup-driver=none');
    assert.deepEqual([cgroupDriver, notes.length], [undefined, 1]);
  });

  it("take all of klog's", () => {
    const line =
      '--log_file=/x --log_file_max_size=10 --add_dir_header --skip_headers=true --skip_log_headers';
    assert.equal(compat(line).notes.length, 5);
  });

  it("let ours win over gpu-manager's, and drop dockershim's socket", () => {
    assert.equal(compat('--node-name ours --hostname-override theirs').nodeName, 'ours');
    assert.equal(compat('--hostname-override=').nodeName, compat('').nodeName);
    const { criEndpoint, notes } = compat('--container-runtime-endpoint=/var/run/dockershim.sock');
    assert.deepEqual([criEndpoint, /dockershim is gone/.test(notes[0])], [undefined, true]);
  });

  for (const [line, message] of [
    ['--share-mode=true', /--share-mode is a flag of gpu-manager; add --compat gpu-manager/],
    ['--compat hami', /gpu-manager/],
    ['--gpus first', /"first" names no GPU; write all, or a list/],
    ['--ignore-xids 48,x', /write Xid numbers/],
    ['--recovery-seconds 0', /seconds from 1/],
    ['--min-share-memory 1Gi', /units of 256 MiB/],
    ['--compat gpu-manager --query-port 70000', /write a port/],
    ['--compat gpu-manager --runtime-request-timeout 5', /write a duration/],
    ['--compat gpu-manager --node-labels gpu', /"gpu" is not a label/],
    ['--cgroup-driver cgroups', /takes systemd or cgroupfs/],
  ]) {
    it(`refuse ${line}`, () => assert.throws(() => parse(line), message));
  }
});

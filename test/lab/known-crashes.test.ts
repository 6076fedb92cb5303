import assert from 'node:assert/strict';
import { knownCrash } from './known-crashes.ts';

const CM = 'k8s.io/kubernetes/pkg/kubelet/cm';
const stack = (state, frames) =>
  `\ngoroutine 1 [${state}]:\n${frames.map((frame) => `${frame}(0xc000)\n\tfile.go:1 +0x1\n`).join('')}`;
const goCrash = (first, failed, other = ['main.main']) =>
  `I1230 started\n${first}\n${stack('running', failed)}${stack('runnable', other)}`;

const MAP_RACE = 'fatal error: concurrent map iteration and map write';
const CAPACITY = [
  'internal/runtime/maps.fatal',
  `${CM}.(*containerManagerImpl).GetNodeAllocatableReservation`,
];
const DEVICES = ['internal/runtime/maps.fatal', `${CM}/devicemanager.(*ManagerImpl).Allocate`];
const failed = (reason) => `E1230 run.go:72] "command failed" err="failed to run Kubelet: ${reason}"\n`;
const oops = ({ trap = 'int3', task = 'PID: 1 Comm: swapper/0', byte = '66' } = {}) =>
  [`Oops: ${trap}: 0000 [#1] SMP`, `CPU: 1 UID: 0 ${task} Not tainted`, `Code: 55 53 ${byte} <90> e8`]
    .map((line) => `[   12.227815] ${line}\r\n`)
    .join('');

const CASES = {
  "kubelet's race on its capacity map": {
    crash: { program: 'kubelet', status: 2, log: goCrash(MAP_RACE, CAPACITY) },
    others: [
      { log: goCrash(MAP_RACE, DEVICES) },
      { log: goCrash(MAP_RACE, DEVICES, CAPACITY) },
      { log: goCrash('panic: runtime error: index out of range', CAPACITY) },
    ],
  },
  'kubelet started without its runtime': {
    crash: { program: 'kubelet', status: 1, log: failed('validate service connection: connection refused') },
    others: [{ log: failed('invalid configuration') }],
  },
  'Node starting under emulation': {
    crash: { program: 'CSI driver csi.lab.test', status: 139, log: '', emulated: true },
    others: [{ emulated: false }, { log: 'registered with kubelet\n' }],
  },
  "QEMU running stale code of the guest's kernel": {
    crash: { program: 'qemu', status: 0, log: oops() },
    others: [
      { log: oops({ byte: 'cc' }) },
      { log: oops({ trap: 'divide error' }) },
      { log: oops({ task: 'PID: 812 Comm: node' }) },
      { log: `Welcome to Debian\r\n${oops()}` },
    ],
  },
};

describe('the known crashes', () => {
  for (const [name, { crash, others }] of Object.entries(CASES)) {
    it(`name ${name}, and no crash that is only like it`, () => {
      assert.equal(knownCrash(crash), name);
      for (const difference of [{ program: 'ration gpu' }, { status: 137 }, ...others])
        assert.equal(knownCrash({ ...crash, ...difference }), undefined, JSON.stringify(difference));
    });
  }
});

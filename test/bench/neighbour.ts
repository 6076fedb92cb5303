// A pod beside a noisy neighbour on one disk: `neighbour.ts [CASE...]`, beside the VM.
import { loadavg } from 'node:os';
import { renderTable } from '../../cli/table.ts';
import { progress } from '../lab/progress.ts';
import { Vm } from '../vm/vm.ts';
import { verdict } from './figures.ts';
import { CASE_NAMES, caseOf } from './neighbour/cases.ts';
import { capacityOf, DISK } from './neighbour/disk.ts';
import { Testbed } from './neighbour/testbed.ts';

const FREE_SECONDS = 4;
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

/** What each column sets up for a case. Without the disk's rates, a load shows what the CPUs would allow. */
function conditions({ load, asks, noise, ceiling, reserved }) {
  return {
    free: load && !asks && { rates: {}, seconds: FREE_SECONDS },
    alone: load && {},
    noisy: { noise },
    ceiling: { noise, ceiling },
    reserved: { noise, reserved },
  };
}

async function measure(testbed, each) {
  const { title, layout, disk, load, seconds } = each;
  const results = {};
  for (const [name, condition] of Object.entries(conditions(each))) {
    if (!condition) continue;
    results[name] = await testbed.measure({ layout, disk, load, seconds, ...condition });
    const { rate, p99 } = results[name];
    progress(`${title}: ${name}${load ? `: ${rate.toFixed(1)} a second, p99 ${p99.toFixed(1)} ms` : ''}`);
  }
  return results;
}

function rowsOf({ title, disk, load, asks, noise, reserved, p99Times }, results) {
  const rows = [];
  const row = (name, cell, target = '') => {
    const cells = ['free', 'alone', 'noisy', 'ceiling', 'reserved'].map(
      (each) => results[each] && cell(results[each], each),
    );
    rows.push([rows.length ? '' : title, name, ...cells.map((text) => text || ''), target]);
  };
  const atLeast = (least, value, unit = '') => verdict(`at least ${least}${unit}`, value >= least);

  const partOfDisk = ({ others }) => others[noise.key] / capacityOf(disk, noise.key);
  const iopsOf = ({ own }) => own['read-iops'] + own['write-iops'];
  if (load) {
    const promised = Object.values(reserved).reduce((a, b) => a + b);
    const { rate, p99 } = results.reserved;
    row('a second', ({ rate }) => rate.toFixed(1), asks && atLeast(0.9 * asks, rate));
    if (!asks)
      row('IOPS', (result) => iopsOf(result).toFixed(0), atLeast(0.9 * promised, iopsOf(results.reserved)));
    row('p50, ms', ({ p50 }) => p50.toFixed(1));
    const most = p99Times * results.alone.p99;
    row(
      'p99, ms',
      ({ p99 }) => p99.toFixed(1),
      p99Times && verdict(`at most ${most.toFixed(1)}`, p99 <= most),
    );
  }
  row(
    'neighbour',
    (result, name) => !['free', 'alone'].includes(name) && percent(partOfDisk(result)),
    load ? '' : atLeast(90, 100 * partOfDisk(results.reserved), '%'),
  );
  row('CPUs busy', ({ cpu }) => percent(cpu));
  return rows;
}

const asked = process.argv.slice(2);
const cases = (asked.length > 0 ? asked : CASE_NAMES).map(caseOf);
const vm = Vm.current();
const testbed = await Testbed.start(vm, cases);
const rows = [];
for (const each of cases) rows.push(...rowsOf(each, await measure(testbed, each)));

const kernel = (await vm.run(['uname', '-r'])).trim();
console.log(
  `Linux ${kernel}, ${vm.machine.emulated ? 'emulated' : 'with KVM'}; this machine's load is ${loadavg()[1].toFixed(1)}`,
);
console.log(
  `A disk does ${DISK.iops} IOPS and ${DISK.bps / 2 ** 20} MiB/s. The neighbour's figure is its part of that.`,
);
const columns = ['FREE DISK', 'ALONE', 'NOISY', 'CEILING', 'RESERVED'];
console.log(renderTable(['PROTECTED POD', 'MEASURE', ...columns, 'TARGET'], rows));

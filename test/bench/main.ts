// `npm run bench -- [NAME...]`
import { spawnSync } from 'node:child_process';
import { cpus, release } from 'node:os';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { runInLab, tsxCommand } from '../lab/index.ts';
import { failure } from '../lab/progress.ts';
import { runInVm } from '../vm/launcher.ts';

const program = (name, ...args) => [...tsxCommand(`test/bench/${name}.ts`), ...args];

const alone = async ([command, ...args]) => spawnSync(command, args, { stdio: 'inherit' }).status ?? 130;

const BENCHMARKS = {
  rates: () => runInLab(program('rates'), { fio: true }),
  'rates-vm': () => runInVm(program('rates', 'vm'), { fio: true }),
  budgets: () => runInLab(program('budgets'), { fio: true }),
  'budgets-vm': () => runInVm(program('budgets', 'vm'), { fio: true }),
  edits: () => runInLab(program('edits')),
  gpu: () => runInLab(program('gpu')),
  failover: () => runInLab(program('failover')),
  startup: () => runInLab(program('startup')),
  'share-start': () => DEBIAN_IMAGE.archive().then(() => runInLab(program('share-start'))),
  footprint: () => runInLab(program('footprint')),
  scale: () => alone(program('scale')),
  monitor: () => alone(program('monitor')),
};

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !Object.hasOwn(BENCHMARKS, name));
if (unknown) {
  console.error(`there is no benchmark "${unknown}"; choose from ${Object.keys(BENCHMARKS).join(', ')}`);
  process.exit(2);
}

console.log(`${cpus().length} × ${cpus()[0].model}, Linux ${release()}, Node ${process.version}`);
for (const name of asked.length > 0 ? asked : Object.keys(BENCHMARKS)) {
  console.log(`\n== ${name}`);
  const status = await BENCHMARKS[name]().catch(failure);
  process.exitCode ||= status;
  // Ctrl-C ends them all.
  if (status > 128) break;
}

// `npm run bench:gpu -- [--fake] [--seconds N] [CASE...]`
import { mkdtempSync, rmSync } from 'node:fs';
import { cpus, loadavg, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { renderTable } from '../../cli/table.ts';
import { Meter } from '../../device-plugin/verify/meter.ts';
import { Rig } from '../../device-plugin/verify/rig.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { findDriver } from '../gpu/real-driver.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';
import { verdict } from './figures.ts';
import { casesOf } from './gpu-pacing-cases.ts';

const NAMES = Object.keys(casesOf());

function stop(status, message) {
  console.error(message);
  process.exit(status);
}

function readArguments() {
  try {
    const { values, positionals } = parseArgs({
      options: { fake: { type: 'boolean' }, seconds: { type: 'string', default: '6' } },
      allowPositionals: true,
    });
    const unknown = positionals.find((name) => !NAMES.includes(name));
    if (unknown) throw new Error(`there is no case "${unknown}"`);
    const seconds = Number(values.seconds);
    if (!(seconds > 0 && seconds <= 3600)) throw new Error(`cannot measure for "${values.seconds}" seconds`);
    return { fake: values.fake, seconds, names: positionals.length > 0 ? positionals : NAMES };
  } catch (error) {
    stop(2, `${error.message}\nusage: npm run bench:gpu -- [--fake] [--seconds N] [${NAMES.join('|')}]...`);
  }
}

async function loadDriver(dir, fake) {
  if (fake) {
    const driver = await buildFakeDriver(join(dir, 'driver'), '1x80Gi');
    await addFakeCuda(driver);
    process.env.RATION_DRIVER_ROOT = driver.root;
  }
  try {
    return await findDriver();
  } catch (error) {
    stop(
      1,
      `This benchmark needs an NVIDIA GPU, and found none: ${error.message}.\nWith --fake it measures the fake driver.`,
    );
  }
}

const { fake, seconds, names } = readArguments();
const dir = mkdtempSync(join(tmpdir(), 'ration-pacing-'));
process.once('exit', () => rmSync(dir, { recursive: true }));
const abort = new AbortController();
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => abort.abort());
const { signal } = abort;

const installation = await loadDriver(dir, fake);
const [{ model, uuid }] = installation.gpus;
// $RATION_DRIVER_ROOT may lead to a fake driver too.
const isFake = model.startsWith('Fake GPU');
console.log(
  isFake ? 'THE FAKE DRIVER: no figure here is from a GPU' : `${model}, driver ${installation.driverVersion}`,
);
console.log(`${cpus().length} × ${cpus()[0].model}, ${seconds} s a run`);

const nativeDir = join(PROJECT_ROOT, 'dist/native');
const rig = await Rig.open({ dir: join(dir, 'rig'), nativeDir, installation, uuid, standIn: true, signal });
const cases = casesOf(new Meter(rig), seconds);
for (const name of names) {
  const rows = [];
  try {
    for await (const row of cases[name]()) rows.push(row);
  } catch (error) {
    if (signal.aborted) break;
    rows.push([error.message, '', verdict('runs to its end', false)]);
    await rig.endAll();
  }
  console.log(`\n== ${name} (load average ${loadavg()[0].toFixed(1)})`);
  console.log(renderTable(['LOAD', isFake ? 'ON THE FAKE' : 'MEASURED', 'TARGET'], rows));
}
await rig.close();
if (signal.aborted) process.exitCode = 130;

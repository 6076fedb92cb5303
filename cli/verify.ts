import { fileURLToPath } from 'node:url';
import type { Command } from 'commander';
import {
  loadVerify,
  parseCheckNames,
  parseGpuSelection,
  type Report,
  type Result,
  type VerifyOptions,
} from '../device-plugin/index.js';
import { RationError } from '../shared/service/ration-error.js';
import { flag, parseBoolean, parseFolder, parseSeconds, stateDirFlag } from './flags.js';
import { abortOnSignals } from './signals.js';
import { printable, renderTable } from './table.js';

type VerifyFlags = Omit<VerifyOptions, 'nativeDir' | 'signal'> & { output: string };

const FORMATS: Readonly<Record<Result['unit'], (value: number) => string>> = {
  MiB: (value) => `${value} MiB`,
  percent: (value) => `${value.toFixed(1)}%`,
  ratio: (value) => value.toFixed(3),
};

export function addVerifyCommand(program: Command): void {
  const command = program
    .command('verify')
    .description("measure whether shares hold on this node's GPU and driver")
    .addOption(flag('--driver-root <dir>', 'as for `ration gpu` (default: found)', parseFolder))
    .addOption(stateDirFlag())
    .addOption(
      flag(
        '--gpus <list>',
        'the GPUs to verify, by index or UUID (default: the first idle one)',
        parseGpuSelection,
      ),
    )
    .addOption(flag('--allow-busy [boolean]', 'run on a GPU that others use', parseBoolean).default(false))
    .addOption(flag('--checks <list>', 'the checks to run', parseCheckNames).default('all'))
    .addOption(flag('--seconds <seconds>', 'how long each share is measured', parseSeconds).default(3))
    .addOption(
      flag('--stand-in [boolean]', 'false shows what shares get without it', parseBoolean).default(true),
    )
    .addOption(
      flag('-o, --output <format>', 'for people or programs').choices(['table', 'json']).default('table'),
    )
    .action(async () => {
      const { output, ...flags } = command.opts<VerifyFlags>();
      const { verify } = await loadVerify();
      const report = await verify({
        ...flags,
        nativeDir: fileURLToPath(new URL('../native', import.meta.url)),
        signal: abortOnSignals(),
        onGpu: ({ index }) => process.stderr.isTTY && console.error(`Measuring GPU ${index}...`),
      });
      console.log(output === 'json' ? JSON.stringify(report, undefined, 2) : render(report));
      if (!report.ok) {
        const results = report.gpus.flatMap((gpu) => gpu.results);
        const failed = results.filter(({ status }) => status === 'fail').map(({ check }) => check);
        const checks = [...new Set(failed)].join(', ');
        throw new RationError(
          'unavailable',
          `${failed.length} of ${results.length} cases failed, in: ${checks}`,
        );
      }
    });
}

function render({ gpus, driverVersion, standIn }: Report): string {
  const sections = gpus.map(({ index, model, uuid, results }) => {
    const title = `GPU ${index}: ${model} (${uuid}), driver ${driverVersion}${standIn ? '' : ', without the stand-in'}`;
    const table = renderTable(
      ['CHECK', 'CASE', 'ASKED', 'GOT', 'PASSES', 'RESULT', 'DETAIL'],
      results.map(rowOf),
    );
    return `${printable(title)}\n\n${table}`;
  });
  return sections.join('\n\n');
}

function rowOf({ check, case: name, unit, asked, got, min, max, status, detail = '' }: Result): string[] {
  const format = FORMATS[unit];
  const passes = max === null ? `${min} or more` : `${min} to ${max}`;
  return [check, name, format(asked), got === null ? '-' : format(got), passes, status, detail];
}

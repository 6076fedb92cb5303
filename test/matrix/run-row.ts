import { readFileSync, writeFileSync } from 'node:fs';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { runInLab } from '../lab/launcher.ts';
import { mochaCommand, SUITE_ENV } from '../lab/mocha.ts';
import { failure } from '../lab/progress.ts';
import { runInVm } from '../vm/launcher.ts';
import { rowPrograms } from './programs.ts';

/** Inside the lab: the row that runs. */
export const currentRow = () => JSON.parse(process.env.RATION_MATRIX_ROW);

const readReport = (file) => JSON.parse(readFileSync(file, 'utf8'));

/** Inside the lab: adds fields to what `runRow` gives. */
export function report(fields) {
  const file = process.env.RATION_MATRIX_REPORT;
  writeFileSync(file, JSON.stringify({ ...readReport(file), ...fields }));
}

/**
 * Runs the tests on the node of `row`, with kube-ration's image from the archive `image`. Gives the exit `status`,
 * the `facts` that the node showed, and the name of the test that `failed`.
 */
export async function runRow(row, { image, reportFile }) {
  writeFileSync(reportFile, '{}');
  const launch = async () => {
    const command = mochaCommand('test/matrix', []);
    const options = {
      programs: await rowPrograms(row),
      images: { 'ration.tar': () => image, 'debian.tar': DEBIAN_IMAGE.archive },
      kubeletRoot: row.kubeletRoot,
      env: { ...SUITE_ENV, RATION_MATRIX_ROW: JSON.stringify(row), RATION_MATRIX_REPORT: reportFile },
    };
    return row.vm
      ? runInVm(command, options)
      : runInLab(command, { ...options, node: 'test/matrix/node.ts' });
  };
  const status = await launch().catch(failure);
  return { status, ...readReport(reportFile) };
}

// `npm run test:matrix -- [ROW...]`
import { join } from 'node:path';
import { failure, progress } from '../lab/progress.ts';
import { withBuiltImage } from './containerfile.ts';
import { ROWS } from './rows.ts';
import { runRow } from './run-row.ts';
import { markdownTable } from './table.ts';

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(ROWS);
const unknown = names.find((name) => !Object.hasOwn(ROWS, name));
if (unknown !== undefined) {
  console.error(`There is no row ${JSON.stringify(unknown)}. The rows are ${Object.keys(ROWS).join(', ')}.`);
  process.exit(2);
}

async function runRows({ archive, builder, folder }) {
  const results = {};
  for (const name of names) {
    progress(`row ${name}`);
    results[name] = await runRow(ROWS[name], { image: archive, reportFile: join(folder, 'report.json') });
    // It was interrupted.
    if (results[name].status > 128) break;
  }
  console.log(`\nWith the Containerfile's image, built by ${builder}:\n\n${markdownTable(results)}`);
  return Math.max(...Object.values(results).map(({ status }) => status));
}

process.exitCode = await withBuiltImage(runRows).catch(failure);

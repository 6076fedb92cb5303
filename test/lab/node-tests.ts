// `npm run test:node -- [MOCHA-ARGUMENT...]`
import { join } from 'node:path';
import { FILE_SECONDS } from '../node/file-seconds.ts';
import { runInLab } from './launcher.ts';
import { PROJECT_ROOT } from './layout.ts';
import { mochaCommand, SUITE_ENV, testFiles } from './mocha.ts';
import { failure, progress } from './progress.ts';
import { shards } from './shards.ts';

/** How many labs share the whole suite. A lab keeps about half a core busy. */
const LABS = 4;
const FOLDER = 'test/node';
const OPTIONS = { fio: true, node: 'test/lab/suite-node.ts', env: SUITE_ENV };

const runMocha = (args, options) =>
  runInLab(mochaCommand(FOLDER, args), { ...OPTIONS, ...options }).catch(failure);

/** Prints a lab's output in whole paragraphs, which for mocha are whole suites, so that labs do not mix. */
async function runShard(files, index) {
  const print = (text) => process.stdout.write(text.replace(/^(?=.)/gm, `[${index + 1}] `));
  let held = '';
  const onOutput = (text) => {
    held += text;
    const end = held.lastIndexOf('\n\n');
    if (end < 0) return;
    print(held.slice(0, end + 2));
    held = held.slice(end + 2);
  };
  progress(`[${index + 1}] runs ${files.join(' ')}`);
  const status = await runMocha(
    files.map((file) => join(PROJECT_ROOT, FOLDER, file)),
    { onOutput },
  );
  print(`${held}exit status ${status} after ${process.uptime().toFixed(0)} s\n\n`);
  return status;
}

const args = process.argv.slice(2);
process.exitCode =
  args.length > 0
    ? await runMocha(args)
    : Math.max(...(await Promise.all(shards(testFiles(FOLDER), FILE_SECONDS, LABS).map(runShard))));

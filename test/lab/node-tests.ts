// `npm run test:node -- [MOCHA-ARGUMENT...]`
import { runInLab } from './launcher.ts';
import { mochaCommand } from './mocha.ts';
import { failure } from './progress.ts';

process.exitCode = await runInLab(mochaCommand('test/node', process.argv.slice(2)), { fio: true }).catch(
  failure,
);

// `npm run test:vm -- [MOCHA-ARGUMENT...]`
import { mochaCommand, SUITE_ENV } from '../lab/mocha.ts';
import { failure } from '../lab/progress.ts';
import { runInVm } from './launcher.ts';

const command = mochaCommand('test/vm', process.argv.slice(2));
process.exitCode = await runInVm(command, { fio: true, env: SUITE_ENV }).catch(failure);

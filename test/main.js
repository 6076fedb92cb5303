// `npm test -- [MOCHA-ARGUMENT...]`: the linters beside mocha. What they say comes last.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { ROOT } from './checkout.js';

const passes = async (child) => (await once(child, 'close'))[0] === 0;

// Some tests measure time, so they come first for the CPU.
const lint = spawn('nice', ['-n', '5', process.execPath, 'test/lint.js'], { cwd: ROOT });
const mocha = spawn(process.execPath, ['node_modules/mocha/bin/mocha.js', ...process.argv.slice(2)], {
  cwd: ROOT,
  stdio: 'inherit',
});
const [testsPass, lintPasses, ...findings] = await Promise.all([
  passes(mocha),
  passes(lint),
  text(lint.stdout),
  text(lint.stderr),
]);
console.log(`\n${findings.join('')}  lint ${lintPasses ? 'passes' : 'FAILS'}`);
process.exitCode = testsPass && lintPasses ? 0 : 1;

// Mocha's spec reporter. It also prints each file's time, and appends its counts to the file in $TEST_TALLY for
// `.ci/run` to add up.
const { appendFileSync } = require('node:fs');
const { relative } = require('node:path');
const { reporters } = require('mocha');

module.exports = class TallyReporter extends reporters.Spec {
  constructor(runner, options) {
    super(runner, options);

    // A parallel run replays a file's events all at once, so their durations are added up.
    const msByFile = new Map();
    const count = ({ file, duration = 0 }) =>
      file && msByFile.set(file, (msByFile.get(file) ?? 0) + duration);
    runner.on('test end', count).on('hook end', count);

    runner.once('end', () => {
      for (const [file, ms] of [...msByFile].sort(([, a], [, b]) => b - a))
        if (ms >= 1000) console.log(`${(ms / 1000).toFixed(0).padStart(6)} s  ${relative('', file)}`);
      const { passes, failures, pending } = runner.stats;
      if (process.env.TEST_TALLY)
        appendFileSync(process.env.TEST_TALLY, `${passes} ${failures} ${pending}\n`);
    });
  }
};

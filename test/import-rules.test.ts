import assert from 'node:assert/strict';
import { ESLint } from 'eslint';
import tseslint from 'typescript-eslint';

describe('the linter', () => {
  const eslint = new ESLint({ overrideConfig: tseslint.configs.disableTypeChecked });
  async function broken(filePath, code) {
    const [{ messages }] = await eslint.lintText(code, { filePath });
    return messages.flatMap(({ ruleId }) => /^imports\/(.*)/.exec(ruleId)?.[1] ?? []).sort();
  }

  for (const [what, file, code, rules] of [
    ['lets a part import the library', 'blkio-sidecar/a.ts', "import '../shared/kube/index.js';", []],
    ['keeps the parts apart', 'blkio-sidecar/a.ts', "await import('../device-plugin/index.js');", ['layers']],
    [
      'keeps the library from importing cli/',
      'shared/kube/a.ts',
      "export * from '../../cli/table.js';",
      ['layers', 'no-cycle'],
    ],
    ['keeps tests out of the source', 'cli/a.ts', "import '../test/cc.js';", ['layers']],
    [
      "keeps the GPU agent's folders in order",
      'device-plugin/cpus/a.ts',
      "import '../compat/usage.js';",
      ['layers'],
    ],
    [
      'finds a cycle of files that a type import closes',
      'device-plugin/allocations/plan.ts',
      "import type { Reconciler } from './reconciler.js';",
      ['no-cycle'],
    ],
    [
      'finds a cycle of folders whose files form none',
      'shared/service/a.ts',
      "import '../kube/quantity.js';",
      ['no-cycle'],
    ],
    [
      'finds a cycle between a folder and its parent',
      'shared/hooks/nri/a.ts',
      "import '../index.js';",
      ['no-cycle'],
    ],
    ["lets cli/ import a part's entry file", 'cli/a.ts', "import '../device-plugin/index.js';", []],
    [
      'keeps cli/ out of the rest of a part',
      'cli/a.ts',
      "import '../device-plugin/agent.js';",
      ['entry-file'],
    ],
  ]) {
    it(what, async () => assert.deepEqual(await broken(file, code), rules));
  }
});

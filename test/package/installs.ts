import { cpSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { run } from '../lab/command.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';
import { writeTree } from '../scratch.ts';

/** Each makes, in a folder, something that `npm install` takes, and gives its name. */
export const SOURCES = {
  async "npm pack's file"(dir) {
    // The checkout has just been built. The git URL tests the build that npm starts by itself.
    const argv = ['npm', 'pack', '--ignore-scripts', '--silent', '--pack-destination', dir];
    const output = await run(argv, { cwd: PROJECT_ROOT });
    return join(dir, output.trim().split('\n').at(-1));
  },

  /** A repository of its own, so that what is not committed yet is tested too. */
  async 'a git URL'(dir) {
    const repository = join(dir, 'repository');
    const listed = await run(['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
      cwd: PROJECT_ROOT,
    });
    for (const file of listed.split('\0').filter((each) => each && existsSync(join(PROJECT_ROOT, each))))
      cpSync(join(PROJECT_ROOT, file), join(repository, file));
    const settings = ['user.name=test', 'user.email=test@lab.test', 'commit.gpgsign=false'].flatMap(
      (each) => ['-c', each],
    );
    for (const args of [['init'], ['add', '--all'], ['commit', '--message=test']])
      await run(['git', ...settings, ...args], { cwd: repository });
    return `git+${pathToFileURL(repository)}`;
  },
};

/** Installs the package from a source into a new project under `dir`, and gives the project's folder. */
export async function install(source, dir) {
  const project = join(dir, 'project');
  mkdirSync(dir);
  writeTree(project, { 'package.json': '{ "private": true, "type": "module" }\n' });
  await run(['npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', await source(dir)], {
    cwd: project,
  });
  return project;
}

import { ration } from './program.ts';

/**
 * What `ration COMMAND --help` shows: its usage, and for each flag a line for its form, its variable, its default
 * and each of its choices.
 */
export async function helpOf(command) {
  const { stdout } = await ration([command, '--help']);
  const entries = stdout.match(/^ {2}-.*(\n {3,}.*)*/gm) ?? [];
  const facts = entries.flatMap((entry) => {
    const [, short = '', flag, value] = /^ {2}(-\w, )?(--[\w-]+)(?: ([<[]))?/.exec(entry);
    const text = entry.replace(/\s+/g, ' ');
    const variable = /env: (\w+)/.exec(text)?.[1];
    const byDefault = /default: (.*?)(, env: |\)( \(|$))/.exec(text)?.[1].replaceAll('"', '');
    const choices = /choices: ((?:"[^"]*"(?:, )?)+)/.exec(text)?.[1].match(/[\w-]+/g) ?? [];
    return [
      `${short}${flag}${{ '<': ' VALUE', '[': ' [VALUE]' }[value] ?? ''}${variable ? ` or $${variable}` : ''}`,
      ...(byDefault ? [`${flag} defaults to ${byDefault}`] : []),
      ...choices.map((choice) => `${flag} takes ${choice}`),
    ];
  });
  const usage = /^Usage: (.*)/.exec(stdout)?.[1].replace(' [options]', '');
  return [usage, ...facts.filter((fact) => !fact.includes('--help'))];
}

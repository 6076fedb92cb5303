import { appendFileSync, cpSync, existsSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { progress } from './progress.ts';

const EXCERPT_LINES = 25;
/** After a line like this Go prints its stacks, so the end of the log says little. */
const GO_CRASH = /^(panic:|fatal error:|F\d{4} )/;

/** The lines of a log that best say what went wrong, to go after an error message. */
export function excerpt(log) {
  const lines = log.trimEnd().split('\n');
  const start = lines.findLastIndex((line) => GO_CRASH.test(line));
  if (start < 0) return `Its log ends:\n${lines.slice(-EXCERPT_LINES).join('\n')}`;
  return `Its log has:\n${lines.slice(start, start + EXCERPT_LINES).join('\n')}`;
}

export const crashMessage = ({ program, status, log }) =>
  `${program} crashed with status ${status}. ${excerpt(log)}`;

/** The crashes of one lab. They are kept in its `logs` folder, because several processes start programs. */
export class Crashes {
  #logs;
  #index;

  constructor(logs) {
    this.#logs = logs;
    this.#index = join(logs, 'crashes.jsonl');
  }

  /** Takes `{ program, status, log, known }`, where `known` is the name of a known crash. */
  record(crash) {
    const file = `crash-${Date.now()}-${crash.program.replace(/\W+/g, '-')}.log`;
    writeFileSync(join(this.#logs, file), crash.log);
    appendFileSync(this.#index, `${JSON.stringify({ known: crash.known, message: crashMessage(crash) })}\n`);
  }

  #all() {
    if (!existsSync(this.#index)) return [];
    return readFileSync(this.#index, 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  }

  /** The message of each crash that is not a known one. */
  failures() {
    return this.#all().flatMap(({ known, message }) => (known ? [] : message));
  }

  /** If there were any: prints the failures, counts the known ones, and copies the logs out of the lab. */
  report() {
    const all = this.#all();
    if (all.length === 0) return;
    for (const message of this.failures()) progress(message);
    const names = all.flatMap(({ known }) => known ?? []);
    for (const name of new Set(names))
      progress(`known crash, ${names.filter((each) => each === name).length} ×: ${name}`);
    const kept = mkdtempSync(join(tmpdir(), 'ration-crash-'));
    cpSync(this.#logs, kept, { recursive: true });
    progress(`the logs are kept in ${kept}`);
  }
}

// io.cost and io.weight over plain files, as Linux 6.12 treats what is written to them.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

export const COST_FILES = ['io.cost.qos', 'io.cost.model', 'io.weight'];

const errno = (code) => Object.assign(new Error(code), { code });
const fieldsOf = (words) => Object.fromEntries(words.map((word) => word.split('=')));

/** What the kernel chooses for an SSD. */
const AUTO = {
  'io.cost.qos': 'enable=0 ctrl=auto rpct=0.00 rlat=25000 wpct=0.00 wlat=25000 min=1.00 max=10000.00',
  'io.cost.model':
    'ctrl=auto model=linear rbps=488636629 rseqiops=8932 rrandiops=8518 wbps=427891549 wseqiops=28755 wrandiops=21940',
};
const PERCENTAGES = ['rpct', 'wpct', 'min', 'max'];

/** A file's lines by their first word. */
export function linesOf(path) {
  const lines = readFileSync(path, 'utf8').matchAll(/^(\S+) (.*)$/gm);
  return Object.fromEntries([...lines].map(([, first, rest]) => [first, rest]));
}

function setLine(path, first, rest) {
  const lines = Object.entries({ ...linesOf(path), [first]: rest }).filter(([, each]) => each !== undefined);
  writeFileSync(path, lines.map((line) => `${line.join(' ')}\n`).join(''));
}

export function mergeCost(path, line) {
  const [first, ...words] = line.trim().split(' ');
  if (basename(path) === 'io.weight') return mergeWeight(path, first, words[0]);
  // The first write to either file gives the disk a line in both, which it keeps.
  for (const [file, auto] of Object.entries(AUTO)) {
    const each = join(dirname(path), file);
    setLine(each, first, linesOf(each)[first] ?? auto);
  }
  const fields = fieldsOf(linesOf(path)[first].split(' '));
  for (const [name, value] of Object.entries(fieldsOf(words))) {
    if (!(name in fields)) throw errno('EINVAL');
    const isFigure = !['enable', 'ctrl', 'model'].includes(name);
    if (isFigure && !(PERCENTAGES.includes(name) ? /^\d+(\.\d+)?$/ : /^\d+$/).test(value))
      throw errno('EINVAL');
    fields[name] = PERCENTAGES.includes(name) ? Number(value).toFixed(2) : value;
    if (isFigure) fields.ctrl = 'user';
  }
  const auto = fields.ctrl === 'auto' && fieldsOf(AUTO[basename(path)].split(' '));
  const merged = { ...fields, ...auto, ...(fields.enable && { enable: fields.enable }) };
  const text = Object.entries(merged).map((field) => field.join('='));
  setLine(path, first, text.join(' '));
}

function mergeWeight(path, first, weight) {
  let root = dirname(path);
  while (!existsSync(join(root, 'io.cost.qos'))) root = dirname(root);
  if (first !== 'default' && !(first in linesOf(join(root, 'io.cost.qos')))) throw errno('EOPNOTSUPP');
  if (weight !== 'default' && !(/^\d+$/.test(weight) && weight >= 1 && weight <= 10_000))
    throw errno('EINVAL');
  setLine(path, first, weight === 'default' ? undefined : weight);
}

// Kubernetes' label selectors in their string syntax, as `kubectl get -l` takes them. A tenant writes both the
// selector and the labels, so each has a bound.
import { intern } from './intern.js';

export const MAX_SELECTOR_LENGTH = 4096;
export const MAX_REQUIREMENTS = 32;
export const MAX_LABELS = 128;
/** Of all keys and values together. */
export const MAX_LABELS_LENGTH = 8192;

/** An object's labels as `\nKEY=VALUE` for each and a last `\n`. A map would take several times the memory. */
export type PackedLabels = `${string}\n`;

type Requirement = { /** `\nKEY=` */ readonly prefix: string } & (
  | { readonly operator: 'exists' | 'absent' }
  /** `values` has a comma before and after each. */
  | { readonly operator: 'in' | 'notin'; readonly values: string }
  | { readonly operator: '<' | '>'; readonly bound: bigint }
);

export interface LabelSelector {
  readonly requirements: readonly Requirement[];
  /** Of its text. */
  readonly length: number;
}

const NAME = /^[A-Za-z\d](?:[\w.-]{0,61}[A-Za-z\d])?$/;
const DNS_LABEL = /^[a-z\d](?:[a-z\d-]*[a-z\d])?$/;
const MAX_PREFIX_LENGTH = 253;
const INTEGER = /^\d{1,19}$/;
/** It is applied to text whose runs of white space are one space each. */
const REQUIREMENT =
  / ?(?<not>! ?)?(?<key>[\w./-]+)(?: ?(?<sign>==|!=|[=<>]) ?(?<value>[\w.-]*)| (?<word>in|notin) ?\((?<list>[^()]*)\))? ?(?<end>,|$)/y;

/** Undefined if they are past a bound, or are not labels. */
export function packLabels(labels: Readonly<Record<string, unknown>>): PackedLabels | undefined {
  const keys = Object.keys(labels);
  if (keys.length > MAX_LABELS) return undefined;
  let text = '';
  let length = 0;
  for (const key of keys) {
    const value = labels[key];
    if (typeof value !== 'string') return undefined;
    length += key.length + value.length;
    if (length > MAX_LABELS_LENGTH) return undefined;
    text += `\n${key}=${value}`;
  }
  return intern<PackedLabels>(`${text}\n`);
}

/** Gives the selector, or what to write in place of `text`. */
export function parseLabelSelector(text: string): LabelSelector | { fix: string } {
  if (text.length > MAX_SELECTOR_LENGTH) return { fix: `write at most ${MAX_SELECTOR_LENGTH} characters` };
  const spaced = text.replace(/\s+/g, ' ');
  const pattern = new RegExp(REQUIREMENT);
  const requirements: Requirement[] = [];
  for (;;) {
    const parts = pattern.exec(spaced)?.groups;
    const requirement = parts && requirementOf(parts);
    if (!requirement)
      return { fix: 'write a label selector as for `kubectl get -l`, such as app=ranker,tier in (web,api)' };
    if (requirements.push(requirement) > MAX_REQUIREMENTS)
      return { fix: `write at most ${MAX_REQUIREMENTS} requirements` };
    if (parts.end === '') return { requirements, length: text.length };
  }
}

export function selects({ requirements }: LabelSelector, labels: PackedLabels): boolean {
  return requirements.every((requirement) => meets(requirement, valueOf(labels, requirement.prefix)));
}

/** The most work that `selects` does, in look-ups among labels of the usual size. */
export function selectionCost({ requirements, length }: LabelSelector, labels: PackedLabels): number {
  return requirements.length * Math.ceil(labels.length / 512) + Math.floor(length / 128);
}

function requirementOf(parts: Partial<Record<string, string>>): Requirement | undefined {
  const { not, key = '', sign, value = '', word, list } = parts;
  if (!isKey(key)) return undefined;
  const prefix = intern(`\n${key}=`);
  if (sign === undefined && word === undefined) return { prefix, operator: not ? 'absent' : 'exists' };
  if (not) return undefined;
  if (sign === '<' || sign === '>')
    return INTEGER.test(value) ? { prefix, operator: sign, bound: BigInt(value) } : undefined;
  const values = list?.split(',').map((each) => each.trim()) ?? [value];
  if (!values.every((each) => each === '' || NAME.test(each))) return undefined;
  const operator = sign === '!=' || word === 'notin' ? 'notin' : 'in';
  return { prefix, operator, values: intern(`,${values.join()},`) };
}

function isKey(key: string): boolean {
  const slash = key.indexOf('/');
  if (!NAME.test(key.slice(slash + 1)) || slash > MAX_PREFIX_LENGTH) return false;
  const domain = slash < 0 ? [] : key.slice(0, slash).split('.');
  return domain.every((part) => DNS_LABEL.test(part));
}

function valueOf(labels: PackedLabels, prefix: string): string | undefined {
  const at = labels.indexOf(prefix);
  return at < 0 ? undefined : labels.slice(at + prefix.length, labels.indexOf('\n', at + 1));
}

function meets(requirement: Requirement, value: string | undefined): boolean {
  if (value === undefined) return requirement.operator === 'absent' || requirement.operator === 'notin';
  switch (requirement.operator) {
    case 'exists':
      return true;
    case 'absent':
      return false;
    case 'in':
      return requirement.values.includes(`,${value},`);
    case 'notin':
      return !requirement.values.includes(`,${value},`);
    case '<':
      return INTEGER.test(value) && BigInt(value) < requirement.bound;
    case '>':
      return INTEGER.test(value) && BigInt(value) > requirement.bound;
  }
}

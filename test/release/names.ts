import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { load } from 'js-yaml';

export const RELEASED = load(readFileSync(new URL('names.yaml', import.meta.url), 'utf8'));

/** Asserts that each released name is among `found`. A later release may have more. */
export function assertKept(released, found) {
  assert.notEqual(released.length, 0);
  const present = new Set(found);
  const lost = released.filter((name) => !present.has(name));
  assert.ok(lost.length === 0, `released, and not found: ${lost.join('; ')}`);
}

/** Each list and leaf of a JSON value, as `gpus list` and `gpus[].uuid string`. */
export function keysOf(value, path = '') {
  if (value === null) return [];
  if (Array.isArray(value)) return [`${path} list`, ...value.flatMap((item) => keysOf(item, `${path}[]`))];
  if (typeof value !== 'object') return [`${path} ${typeof value}`];
  return Object.entries(value).flatMap(([key, item]) => keysOf(item, path ? `${path}.${key}` : key));
}

/** Each series of a Prometheus page, as `gauge name{label,label}`. A histogram counts by its `_count`. */
export function metricsOf(page) {
  return [...page.matchAll(/^# TYPE (\w+) (\w+)$/gm)].flatMap(([, name, type]) => {
    const series = new RegExp(`^${name}${type === 'histogram' ? '_count' : ''}(?:\\{(.*)\\})? `, 'gm');
    return [...page.matchAll(series)].map(([, text = '']) => {
      const labels = [...text.matchAll(/(\w+)="(?:[^"\\]|\\.)*"/g)].map(([, label]) => label);
      return `${type} ${name}{${labels.sort()}}`;
    });
  });
}

/** Each Event that a fake API server has got, as `Warning Reason on Pod`. */
export const eventsOf = (api) =>
  api.events().map(({ type, reason, involvedObject }) => `${type} ${reason} on ${involvedObject.kind}`);

/** Asserts that `today` has all that `released` has, with the same values. Its objects may have more keys. */
export function assertExtends(today, released) {
  const cut = (value, like) => {
    if (!(value instanceof Object && like instanceof Object)) return value;
    if (Array.isArray(value)) return value.map((item, index) => cut(item, like[index]));
    return Object.fromEntries(Object.keys(like).map((key) => [key, cut(value[key], like[key])]));
  };
  assert.deepEqual(cut(today, released), released);
}

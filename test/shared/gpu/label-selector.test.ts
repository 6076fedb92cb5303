import assert from 'node:assert/strict';
import fc from 'fast-check';
import {
  MAX_LABELS,
  MAX_LABELS_LENGTH,
  MAX_REQUIREMENTS,
  MAX_SELECTOR_LENGTH,
  packLabels,
  parseLabelSelector,
  selects,
} from '../../../shared/gpu/label-selector.ts';
import { forAll, textOf } from '../../fuzz/fuzz.ts';

const matches = (text, labels) => selects(parseLabelSelector(text), packLabels(labels));
const LABELS = { app: 'ranker', 'example.com/tier': 'web', shard: '12', canary: '' };

describe('a label selector', () => {
  for (const [expected, texts] of [
    [
      true,
      ['app=ranker', ' app == ranker\n', 'app', '! db', 'app!=rank', 'db!=x', 'canary=', 'canary in ()'],
    ],
    [true, ['app in (a, ranker),example.com/tier notin(api)', 'db notin (x)', 'shard>11, shard<13']],
    [
      false,
      ['app=rank', 'app=Ranker', 'pp=ranker', 'tier', '!app', 'app!=ranker', 'db=', 'app in (ranker2)'],
    ],
    [
      false,
      ['app=ranker,db', 'app notin (a,ranker)', 'shard>12', 'shard<12', 'app>1', 'db<1', 'constructor'],
    ],
  ]) {
    it(`${expected ? 'selects' : 'passes over'} a pod with ${JSON.stringify(texts)}`, () => {
      for (const text of texts) assert.equal(matches(text, LABELS), expected, text);
    });
  }

  it('is refused, with an example, if Kubernetes would refuse it', () => {
    for (const text of [
      ...['app: ranker', '{"app":"ranker"}', 'app="ranker"', 'app=a b', 'app=a,', ',app', 'app=a=b', '=a'],
      ...['!app=a', 'app in a', 'app in (a', 'app in (a b)', 'appin (a)', 'app>x', 'app=-a', 'a/b/c', '/a'],
      ...['Example.com/a', `app=${'a'.repeat(64)}`, 'a'.repeat(64), `${'a'.repeat(254)}/a`],
    ])
      assert.match(parseLabelSelector(text).fix, /such as app=ranker/, text);
  });

  it('is taken at its bounds, and refused past them', () => {
    const requirements = (count) => Array(count).fill('app').join();
    assert.ok(matches(requirements(MAX_REQUIREMENTS), LABELS));
    assert.ok(matches('app'.padEnd(MAX_SELECTOR_LENGTH), LABELS));
    for (const past of [(bound) => bound + 1, (bound) => 10 * bound]) {
      assert.match(parseLabelSelector(requirements(past(MAX_REQUIREMENTS))).fix, /at most 32 requirements/);
      assert.match(
        parseLabelSelector('app'.padEnd(past(MAX_SELECTOR_LENGTH))).fix,
        /at most 4096 characters/,
      );
    }
  });

  it('keeps no labels that are past their bounds', () => {
    const labels = (length) => Object.fromEntries(Array.from({ length }, (_, index) => [`k${index}`, 'v']));
    assert.ok(matches(`k${MAX_LABELS - 1}=v`, labels(MAX_LABELS)));
    assert.ok(matches('k', { k: 'v'.repeat(MAX_LABELS_LENGTH - 1) }));
    for (const past of [
      labels(MAX_LABELS + 1),
      labels(10 * MAX_LABELS),
      { k: 'v'.repeat(MAX_LABELS_LENGTH) },
    ])
      assert.equal(packLabels(past), undefined);
  });

  it('selects as a look-up in a map does, where keys and values are parts of each other', () => {
    const key = fc.constantFrom('a', 'aa', 'a.a', 'a/a', 'in');
    const value = fc.constantFrom('', 'a', 'aa', 'a.a');
    const set = fc.tuple(key, fc.boolean(), fc.array(value, { minLength: 1, maxLength: 3 }));
    return forAll(
      fc.array(set, { minLength: 1, maxLength: 2 }),
      fc.dictionary(key, value),
      (sets, labels) => {
        const text = sets
          .map(([name, isIn, values]) => `${name} ${isIn ? 'in' : 'notin'} (${values})`)
          .join();
        const expected = sets.every(([name, isIn, values]) => values.includes(labels[name]) === isIn);
        assert.equal(matches(text, labels), expected);
      },
    );
  });

  it('is read or refused, whatever its text', () =>
    forAll(textOf('app', '=', '!', ',', ' in ', '(', ')', '>', '1', '/'), (text) => {
      const selector = parseLabelSelector(text);
      assert.ok(selector.fix ?? typeof selects(selector, packLabels(LABELS)) === 'boolean');
    }));
});

import assert from 'node:assert/strict';
import * as z from 'zod';
import { reportSchema } from '../../../shared/report/node-report.ts';
import { arrayOf, recordOf } from '../../../shared/service/collection-schemas.ts';

describe('arrayOf and recordOf', () => {
  const schema = recordOf(arrayOf(z.string().transform(Number)));
  const issuesOf = (result) =>
    result.error.issues.map(({ path, message }) => `${path.join('.')}: ${message}`);

  it('parse each element, and take no other kind of value', () => {
    assert.deepEqual(schema.parse({ a: ['1', '2'], b: [] }), { a: [1, 2], b: [] });
    for (const value of [null, [], 'a', { a: {} }, { a: 'a' }])
      assert.match(issuesOf(schema.safeParse(value)).join(), /expected (object|array)$/);
  });

  it('stop at the first bad element, and give its place', () => {
    const bad = ['1', ...Array(1000).fill(0)];
    assert.deepEqual(issuesOf(schema.safeParse({ a: [], b: bad, c: bad })), [
      'b.1: Invalid input: expected string, received number',
    ]);
    assert.equal(issuesOf(reportSchema.safeParse({ zones: bad, waiting: bad })).length, 2);
  });
});

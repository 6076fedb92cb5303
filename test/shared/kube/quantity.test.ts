import assert from 'node:assert/strict';
import fc from 'fast-check';
import { formatBytes, formatQuantity, ONE, parseQuantity, total } from '../../../shared/kube/quantity.ts';

describe('a quantity', () => {
  it('is read exactly in every notation', () => {
    for (const [text, billionths] of [
      ['0', 0n],
      ['500m', 500_000_000n],
      ['.5', 500_000_000n],
      ['+2.', 2n * ONE],
      ['-3u', -3000n],
      ['1.5Gi', 1_610_612_736n * ONE],
      ['12e-3', 12_000_000n],
      ['1E3', 1000n * ONE],
      ['1E', 10n ** 18n * ONE],
      ['1Ei', 2n ** 60n * ONE],
      ['9007199254740993', 9_007_199_254_740_993n * ONE],
      ['0.1n', 1n],
    ])
      assert.equal(parseQuantity(text), billionths, text);
  });

  it('is not read from anything else', () => {
    for (const text of ['', '.', 'Gi', '1K', '1ki', '1 Gi', '1GiB', '1e', '1e999999', '0x10', '1\n'])
      assert.equal(parseQuantity(text), undefined, text);
  });

  it('adds up without loss', () => {
    assert.equal(formatQuantity(total(['100m', '0.2', '1700m'].map(parseQuantity))), '2');
    assert.equal(formatBytes(total(['1Gi', '0.5Gi'].map(parseQuantity))), '1536Mi');
  });

  it('is read back as it was written', () => {
    const scale = fc.constantFrom(1n, 1000n, ONE, ONE * 1024n, ONE * 2n ** 30n);
    fc.assert(
      fc.property(fc.bigInt(0n, 2n ** 50n), scale, (digits, by) => {
        for (const format of [formatQuantity, formatBytes])
          assert.equal(parseQuantity(format(digits * by)), digits * by);
      }),
    );
  });
});

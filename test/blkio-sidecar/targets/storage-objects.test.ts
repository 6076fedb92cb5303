import assert from 'node:assert/strict';
import { persistentVolumeSchema } from '../../../blkio-sidecar/targets/storage-objects.ts';

describe('storage objects', () => {
  const pv = (spec, annotations) =>
    persistentVolumeSchema.parse({ metadata: { uid: 'u', name: 'pv', annotations }, spec });

  it('reads every form in which the API server writes a size', () => {
    const bytesOf = (storage) => pv({ capacity: { storage } }).sizeBytes;
    const sizes = {
      '10Gi': 10n * 2n ** 30n,
      '1.5Ki': 1536n,
      '1500M': 15n * 10n ** 8n,
      '1e9': 10n ** 9n,
      '1E': 10n ** 18n,
      '1500m': 1n,
      512: 512n,
    };
    for (const [text, bytes] of Object.entries(sizes)) assert.equal(bytesOf(text), bytes, text);
    assert.deepEqual([bytesOf(''), bytesOf('-1Gi')], [undefined, undefined]);
  });

  it('names the driver of a CSI, a migrated and a local PV', () => {
    assert.equal(pv({ csi: { driver: 'topolvm.io' } }).driver, 'topolvm.io');
    assert.equal(
      pv({ awsElasticBlockStore: {} }, { 'pv.kubernetes.io/migrated-to': 'ebs.csi.aws.com' }).driver,
      'ebs.csi.aws.com',
    );
    assert.equal(pv({ local: { path: '/x' } }).driver, 'local');
  });

  it("takes carina's numbers only if they are a block device's", () => {
    const noted = (major, minor) =>
      pv({
        csi: {
          driver: 'd',
          volumeAttributes: { 'carina.storage.io/major': major, 'carina.storage.io/minor': minor },
        },
      }).notedDevice;
    assert.deepEqual(
      [noted('253', '300'), noted('0', '5'), noted('8', '../x'), noted('8', '')],
      ['253:300', undefined, undefined, undefined],
    );
  });
});

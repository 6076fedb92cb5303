// Where IO settings may be written, and which place wins.
import {
  carinaKeys,
  ceilingKey,
  type IoName,
  perGibKey,
  plainKey,
  volumeKey,
} from '../../shared/annotation-keys.js';
import type { IoKey } from '../../shared/cgroup/io-throttle.js';

export type ObjectKind = 'pod' | 'PVC' | 'VolumeAttributesClass' | 'Namespace' | 'StorageClass';

/** What an annotation sets: `KEY`, `reserved-KEY`, `disk-KEY` or `scratch-KEY`. */
export type Quantity = 'limit' | 'reserved' | 'disk' | 'scratch';

/** One way to write a value on one kind of object. */
export interface Source {
  on: ObjectKind;
  form: 'volume' | 'plain' | 'carina' | 'old carina' | 'per GiB' | 'ceiling';
  sets: readonly Quantity[];
}

/** For each volume, quantity and key, the first that is set decides. */
export const SOURCES: readonly Source[] = [
  { on: 'pod', form: 'volume', sets: ['limit', 'reserved'] },
  { on: 'pod', form: 'plain', sets: ['limit', 'reserved', 'scratch'] },
  { on: 'pod', form: 'carina', sets: ['limit'] },
  { on: 'pod', form: 'old carina', sets: ['limit'] },
  { on: 'PVC', form: 'plain', sets: ['limit', 'reserved'] },
  { on: 'VolumeAttributesClass', form: 'plain', sets: ['limit', 'reserved'] },
  { on: 'Namespace', form: 'plain', sets: ['limit', 'scratch'] },
  { on: 'StorageClass', form: 'plain', sets: ['limit', 'reserved', 'disk'] },
  { on: 'StorageClass', form: 'per GiB', sets: ['limit'] },
];

/** The lowest that is set binds. */
export const CEILINGS: readonly Source[] = [
  { on: 'Namespace', form: 'ceiling', sets: ['limit', 'scratch'] },
  { on: 'StorageClass', form: 'ceiling', sets: ['limit', 'reserved'] },
];

export function nameOf(quantity: Quantity, key: IoKey): IoName {
  return quantity === 'limit' ? key : `${quantity}-${key}`;
}

export function annotationOf({ form }: Source, quantity: Quantity, key: IoKey, volume: string): string {
  const name = nameOf(quantity, key);
  switch (form) {
    case 'volume':
      return volumeKey(volume, name);
    case 'plain':
      return plainKey(name);
    case 'carina':
      return carinaKeys(key)[0];
    case 'old carina':
      return carinaKeys(key)[1];
    case 'per GiB':
      return perGibKey(key);
    case 'ceiling':
      return ceilingKey(name);
  }
}

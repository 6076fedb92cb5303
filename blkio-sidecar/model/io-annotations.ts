import {
  carinaKeys,
  ceilingKey,
  featureOfKey,
  perGibKey,
  plainKey,
  volumeKey,
} from '../../shared/annotation-keys.js';
import { IO_KEYS, type IoKey } from '../../shared/cgroup/io-throttle.js';
import { keptExcerpt } from './kept-excerpt.js';

/** A tenant can write thousands of annotations, and each problem becomes an Event and a series. */
export const MAX_UNKNOWN_KEYS = 8;
/** How much of a value a message quotes. No valid value is longer. */
export const MAX_QUOTED_LENGTH = 80;

/** The kind of object that an annotation is on, which decides the keys that are valid. */
export type KeyScope =
  { kind: 'pod'; volumes: readonly string[] } | { kind: 'PVC' } | { kind: 'StorageClass' };

/** Every annotation that sets `key` on this kind of object. */
export function annotationsFor(scope: KeyScope, key: IoKey): string[] {
  switch (scope.kind) {
    case 'pod':
      return [plainKey(key), ...carinaKeys(key), ...scope.volumes.map((volume) => volumeKey(volume, key))];
    case 'PVC':
      return [plainKey(key)];
    case 'StorageClass':
      return [plainKey(key), perGibKey(key), ceilingKey(key)];
  }
}

/** Those of an object's annotations, which may have 256 KiB, that set an IO limit or are reported as unknown keys. */
export function ioAnnotations(
  scope: KeyScope,
  annotations: Readonly<Record<string, unknown>>,
  isIgnored: (annotation: string) => boolean = () => false,
): Record<string, string> {
  const valid = new Set(IO_KEYS.flatMap((key) => annotationsFor(scope, key)));
  const names = Object.keys(annotations).filter((name) => name.includes('/'));
  const unknown: string[] = [];
  for (const name of names.sort()) {
    if (unknown.length === MAX_UNKNOWN_KEYS) break;
    if (!valid.has(name) && featureOfKey(name) === 'io' && !isIgnored(name)) unknown.push(name);
  }
  const kept: Record<string, string> = {};
  for (const name of [...names.filter((each) => valid.has(each)), ...unknown]) {
    const value = annotations[name];
    if (typeof value !== 'string') continue;
    kept[name] = value.length > MAX_QUOTED_LENGTH ? keptExcerpt(value.trim(), MAX_QUOTED_LENGTH) : value;
  }
  return kept;
}

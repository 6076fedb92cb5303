import { featureOfKey, KEY_PREFIX, splitKey } from '../../shared/annotation-keys.js';
import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import { excerpt } from '../../shared/service/excerpt.js';
import { annotationsFor, type KeyScope } from '../model/io-annotations.js';
import { closest } from './spelling.js';

interface UnknownKey {
  reason: 'UnknownKey' | 'UnknownVolume';
  fix: string;
  /** The annotation that was probably intended. */
  meant?: string;
}

/**
 * Explains an annotation that `annotationsFor` does not list. `undefined` if it is somebody else's. `lost` are the
 * annotations that had a good value and are gone, since it may be a typo for one of them.
 */
export function explainUnknownKey(
  scope: KeyScope,
  annotation: string,
  lost: readonly string[],
): UnknownKey | undefined {
  const parts = splitKey(annotation);
  if (!parts || featureOfKey(annotation) !== 'io') return undefined;
  const { volume, name } = parts;
  const names = (each: KeyScope): string[] =>
    IO_KEYS.flatMap((key) => annotationsFor(each.kind === 'pod' ? { ...each, volumes: [] } : each, key))
      .filter((known) => known.startsWith(`${KEY_PREFIX}/`))
      .map((known) => known.slice(KEY_PREFIX.length + 1));

  if (scope.kind !== 'StorageClass' && !names(scope).includes(name)) {
    if (names({ kind: 'StorageClass' }).includes(name)) {
      return { reason: 'UnknownKey', fix: 'it works only on a StorageClass; move it there' };
    }
  }
  // `write-ops` is as near to `write-bps` as to `write-iops`, and the first of equals wins.
  const prefix = annotation.slice(0, annotation.indexOf('/') + 1);
  const likelihood = (each: string): number =>
    2 * Number(lost.includes(prefix + each)) + Number(each.includes('iops'));
  const rightName = closest(
    name.replaceAll('_', '-'),
    names(scope).toSorted((a, b) => likelihood(b) - likelihood(a)),
  );
  if (rightName === undefined) {
    return {
      reason: 'UnknownKey',
      fix: `there is no such key; a ${scope.kind} takes ${names(scope).join(', ')}`,
    };
  }
  if (volume === undefined) {
    const meant = `${KEY_PREFIX}/${rightName}`;
    return { reason: 'UnknownKey', fix: `there is no such key; write ${meant}`, meant };
  }
  if (scope.kind !== 'pod') {
    const meant = `${KEY_PREFIX}/${rightName}`;
    return { reason: 'UnknownKey', fix: `only a pod's keys name a volume; write ${meant}`, meant };
  }
  const rightVolume = scope.volumes.includes(volume) ? volume : closest(volume, scope.volumes, 2);
  const meant = rightVolume === undefined ? undefined : `${rightVolume}.${KEY_PREFIX}/${rightName}`;
  if (rightVolume === volume)
    return { reason: 'UnknownKey', fix: `there is no such key; write ${meant ?? ''}`, meant };
  const advice = meant
    ? `write ${meant}`
    : `name one of spec.volumes (${excerpt(scope.volumes.join(', '), 300) || 'none'})`;
  return { reason: 'UnknownVolume', fix: `the pod has no volume "${excerpt(volume, 80)}"; ${advice}`, meant };
}

import { featureOfKey, KEY_PREFIX, splitKey } from '../../shared/annotation-keys.js';
import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import { excerpt } from '../../shared/service/excerpt.js';
import { annotationsFor, type KeyScope } from '../model/io-annotations.js';
import { type ObjectKind, SOURCES } from '../model/sources.js';
import { closest } from './spelling.js';

interface UnknownKey {
  reason: 'UnknownKey' | 'UnknownVolume';
  fix: string;
  /** The annotation that was probably intended. */
  meant?: string;
}

const KINDS = [...new Set(SOURCES.map(({ on }) => on))].reverse();
const ANY_KEY = new RegExp(IO_KEYS.join('|'));

/** What may follow our prefix on this kind of object, in keys that name a volume or in those that name none. */
function namesOn(kind: ObjectKind, forVolume: boolean): string[] {
  const prefix = `${forVolume ? '.' : ''}${KEY_PREFIX}/`;
  return IO_KEYS.flatMap((key) => annotationsFor(kind === 'pod' ? { kind, volumes: [''] } : { kind }, key))
    .filter((known) => known.startsWith(prefix))
    .map((known) => known.slice(prefix.length));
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
  const names = namesOn(scope.kind, scope.kind === 'pod' && volume !== undefined);
  const homes = names.includes(name) ? [] : KINDS.filter((kind) => namesOn(kind, false).includes(name));
  if (homes.length > 0) {
    const fix = homes.includes(scope.kind)
      ? `it names no volume; write ${KEY_PREFIX}/${name}`
      : `it works only on a ${homes.join(' or a ')}; move it there`;
    return { reason: 'UnknownKey', fix };
  }
  // `write-ops` is as near to `write-bps` as to `write-iops`, and the first of equals wins.
  const prefix = annotation.slice(0, annotation.indexOf('/') + 1);
  const likelihood = (each: string): number =>
    2 * Number(lost.includes(prefix + each)) + Number(each.includes('iops'));
  const rightName = closest(
    name.replaceAll('_', '-'),
    names.toSorted((a, b) => likelihood(b) - likelihood(a)),
  );
  if (rightName === undefined) {
    const others = new Set(names.map((each) => each.replace(ANY_KEY, 'KEY')));
    others.delete('KEY');
    const takes = `${IO_KEYS.join(', ')}, and with one of those as KEY, ${[...others].join(', ')}`;
    return { reason: 'UnknownKey', fix: `there is no such key; a ${scope.kind} takes ${takes}` };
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

import { featureOfKey, KEY_PREFIX } from '../../shared/annotation-keys.js';
import { IO_KEYS, type IoKey } from '../../shared/cgroup/io-throttle.js';
import { keptExcerpt } from './kept-excerpt.js';
import { annotationOf, CEILINGS, type ObjectKind, type Quantity, type Source, SOURCES } from './sources.js';

/** A tenant can write thousands of annotations, and each problem becomes an Event and a series. */
export const MAX_UNKNOWN_KEYS = 8;
/** How much of a value a message quotes. No valid value is longer. */
export const MAX_QUOTED_LENGTH = 80;

/** The kind of object that an annotation is on, which decides the keys that are valid. */
export type KeyScope = { kind: 'pod'; volumes: readonly string[] } | { kind: Exclude<ObjectKind, 'pod'> };

/** What a valid annotation sets. */
export interface Meaning {
  source: Source;
  quantity: Quantity;
  key: IoKey;
}

const ALL_MEANINGS: readonly Meaning[] = [...SOURCES, ...CEILINGS].flatMap((source) =>
  source.sets.flatMap((quantity) => IO_KEYS.map((key) => ({ source, quantity, key }))),
);
/** By kind and annotation. A key that names a volume is listed without the volume. */
const MEANINGS: ReadonlyMap<string, Meaning> = new Map(
  ALL_MEANINGS.map((each) => [
    `${each.source.on} ${annotationOf(each.source, each.quantity, each.key, '')}`,
    each,
  ]),
);

/** `undefined` if the annotation sets nothing on this object. */
export function meaningOf(scope: KeyScope, annotation: string): Meaning | undefined {
  const dot = annotation.indexOf(`.${KEY_PREFIX}/`);
  if (dot < 0) return MEANINGS.get(`${scope.kind} ${annotation}`);
  const meaning = MEANINGS.get(`${scope.kind} ${annotation.slice(dot)}`);
  return meaning && scope.kind === 'pod' && scope.volumes.includes(annotation.slice(0, dot))
    ? meaning
    : undefined;
}

/** Every annotation about `key` that is valid on this kind of object. */
export function annotationsFor(scope: KeyScope, key: IoKey): string[] {
  return ALL_MEANINGS.filter((each) => each.key === key && each.source.on === scope.kind).flatMap(
    ({ source, quantity }) =>
      (source.form === 'volume' && scope.kind === 'pod' ? scope.volumes : ['']).map((volume) =>
        annotationOf(source, quantity, key, volume),
      ),
  );
}

/** Those of an object's annotations, which may have 256 KiB, that set an IO limit or are reported as unknown keys. */
export function ioAnnotations(
  scope: KeyScope,
  annotations: Readonly<Record<string, unknown>>,
  isIgnored: (annotation: string) => boolean = () => false,
): Record<string, string> {
  const names = Object.keys(annotations).filter((name) => name.includes('/'));
  const valid = new Set(names.filter((name) => meaningOf(scope, name)));
  const unknown: string[] = [];
  for (const name of names.sort()) {
    if (unknown.length === MAX_UNKNOWN_KEYS) break;
    if (!valid.has(name) && featureOfKey(name) === 'io' && !isIgnored(name)) unknown.push(name);
  }
  const kept: Record<string, string> = {};
  for (const name of [...valid, ...unknown]) {
    const value = annotations[name];
    if (typeof value !== 'string') continue;
    kept[name] = value.length > MAX_QUOTED_LENGTH ? keptExcerpt(value.trim(), MAX_QUOTED_LENGTH) : value;
  }
  return kept;
}

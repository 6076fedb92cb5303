// The objects that administrators write, each of which has a say about many pods.
import type { PolicyLookup } from '../targets/policy-watch.js';
import type { StorageClass } from '../targets/storage-objects.js';
import { type IoAnnotations, type LastGood, readAnnotations } from './annotations.js';

type OptionalKind = 'Namespace' | 'VolumeAttributesClass';

export function readClass({ metadata, parameters }: StorageClass, earlier: LastGood): IoAnnotations {
  return readAnnotations({ kind: 'StorageClass', ...metadata, parameters }, earlier);
}

/** What its last good values are kept under. It is not the UID, which is unknown while the object cannot be read. */
export function idOf(kind: OptionalKind, name: string): string {
  return `${kind}/${name}`;
}

/** An object that cannot be read counts with its last good values, so that a lost right lifts no limit. */
export function readLookup(
  kind: OptionalKind,
  { name, object, unread }: PolicyLookup,
  earlier: LastGood,
): IoAnnotations {
  const annotations = unread === undefined ? (object?.metadata.annotations ?? {}) : earlier;
  return readAnnotations({ kind, name, annotations, parameters: object?.parameters }, earlier);
}

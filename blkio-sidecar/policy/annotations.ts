import { excerpt } from '../../shared/service/excerpt.js';
import {
  type KeyScope,
  MAX_QUOTED_LENGTH,
  MAX_UNKNOWN_KEYS,
  type Meaning,
  meaningOf,
} from '../model/io-annotations.js';
import {
  type IoValue,
  parseCapacity,
  parseIoValue,
  type ParsedIoValue,
  parseReservation,
  PER_GIB_PRECISION,
} from './io-value.js';
import { explainUnknownKey } from './key-scope.js';

/** For each annotation of one object, the last text that was good. */
export type LastGood = Readonly<Record<string, string>>;

export interface AnnotationProblem {
  reason: 'BadValue' | 'UnknownKey' | 'UnknownVolume' | 'TooManyVolumes';
  /** Names the object, the key, the value and the fix. */
  message: string;
}

interface Setting {
  /** Absent where the value is bad and there never was a good one. */
  value?: IoValue;
  problem?: AnnotationProblem;
  /** It stands among a class's `parameters`. */
  isParameter?: true;
}

/** What one object's annotations say about IO. */
export interface IoAnnotations {
  /** `pod`, `PVC data` or `StorageClass fast`. */
  label: string;
  settings: ReadonlyMap<string, Setting>;
  problems: AnnotationProblem[];
  /** To pass as `earlier` when this object is next read. */
  lastGood: LastGood;
}

type Texts = Readonly<Record<string, string>>;
type Annotated = KeyScope & { name: string; annotations: Texts; parameters?: Texts };

/** A class's parameters count as annotations. Where a key is both, the annotation wins: only that can be edited. */
export function readAnnotations(object: Annotated, earlier: LastGood): IoAnnotations {
  const { annotations, parameters = {} } = object;
  const texts = { ...parameters, ...annotations };
  const place = (key: string): Pick<Setting, 'isParameter'> =>
    key in annotations ? {} : { isParameter: true };
  const label = object.kind === 'pod' ? 'pod' : `${object.kind} ${object.name}`;
  const settings = new Map<string, Setting>();
  const problems: AnnotationProblem[] = [];
  const lastGood: Record<string, string> = {};

  /** Reports `annotation`, and keeps the last good value of `target`, which it set or was meant to set. */
  const reject = (
    annotation: string,
    reason: AnnotationProblem['reason'],
    fix: string,
    target?: string,
  ): void => {
    const meaning = meaningOf(object, target ?? '');
    const kept = earlier[target ?? ''] ?? parameters[target ?? ''];
    const value = meaning && kept !== undefined ? parse(meaning, kept).value : undefined;
    const outcome =
      value === undefined ? 'It is ignored' : `The last good value, ${kept?.trim() ?? ''}, stays`;
    const typed = JSON.stringify(excerpt(texts[annotation] ?? '', MAX_QUOTED_LENGTH));
    const problem = {
      reason,
      message: `${label} ${annotation in annotations ? 'annotation' : 'parameter'} ${excerpt(annotation, 160)}: ${typed}: ${fix}. ${outcome}.`,
    };
    problems.push(problem);
    if (target === undefined) return;
    settings.set(target, { value, problem });
    if (value !== undefined && kept !== undefined) lastGood[target] = kept;
  };

  const lost = Object.keys(earlier).filter((annotation) => !(annotation in texts));
  let unknownKeys = 0;
  for (const [annotation, text] of Object.entries(texts).sort(([a], [b]) => (a < b ? -1 : 1))) {
    const meaning = meaningOf(object, annotation);
    if (meaning) {
      const parsed = parse(meaning, text);
      if (parsed.fix === undefined) {
        settings.set(annotation, { value: parsed.value, ...place(annotation) });
        lastGood[annotation] = text.trim();
      } else {
        reject(annotation, 'BadValue', parsed.fix, annotation);
      }
    } else if (unknownKeys < MAX_UNKNOWN_KEYS) {
      const unknown = explainUnknownKey(object, annotation, lost);
      if (!unknown) continue;
      unknownKeys++;
      // A typo made while editing a key removes the right one. That must not lift the limit.
      const replaced = unknown.meant !== undefined && !(unknown.meant in texts);
      reject(annotation, unknown.reason, unknown.fix, replaced ? unknown.meant : undefined);
    }
  }
  return { label, settings, problems, lastGood };
}

function parse({ source: { form }, quantity, key }: Meaning, text: string): ParsedIoValue {
  if (quantity === 'reserved') return parseReservation(text, key, form === 'ceiling');
  if (quantity === 'disk') return parseCapacity(text, key);
  return parseIoValue(text, key, form === 'per GiB' ? PER_GIB_PRECISION : 1n);
}

import * as z from 'zod';
import { GPU_KEYS } from '../annotation-keys.js';
import { type LabelSelector, type PackedLabels, packLabels, parseLabelSelector } from './label-selector.js';
import { arrayOf } from '../service/collection-schemas.js';
import { intern } from './intern.js';
import { type Annotations, invalid, quote } from './annotations.js';
import type { Condition } from './condition.js';

/** The API server does not limit the length of an owner's name or UID. No real one is longer. */
const MAX_OWNER_LENGTH = 253;

/** What decides which other pods a pod avoids. */
export interface PodAffinity {
  /** Undefined if they are unknown or too many. Any selector may then match, so each is taken to. */
  readonly labels: PackedLabels | undefined;
  readonly controllerUid: string | undefined;
  /** The name of the Deployment that its ReplicaSet belongs to. */
  readonly deployment: string | undefined;
  /** A condition says why the annotation cannot be read. */
  readonly antiAffinity: (LabelSelector & { readonly quoted: string }) | Condition | undefined;
}

export const UNKNOWN_AFFINITY: PodAffinity = {
  labels: undefined,
  controllerUid: undefined,
  deployment: undefined,
  antiAffinity: undefined,
};

/** The fields of a pod's metadata that `affinityOf` reads, besides the annotations. */
export const affinityMetadata = z.object({
  // They are not copied here, since there may be tens of thousands, and most pods have no GPU.
  labels: z
    .custom<Readonly<Record<string, unknown>>>((labels) => labels instanceof Object, 'expected an object')
    .nullish(),
  ownerReferences: arrayOf(
    z.object({
      kind: z.string(),
      name: z.string().default(''),
      uid: z.string(),
      controller: z.boolean().optional(),
    }),
  ).default([]),
});

export function affinityOf(
  metadata: z.infer<typeof affinityMetadata> & { readonly annotations: Annotations },
): PodAffinity {
  const labels = metadata.labels ?? {};
  // A node is the controller of all its static pods, which are no replicas of each other.
  const owner = metadata.ownerReferences.find(({ controller, kind }) => controller && kind !== 'Node');
  // A Deployment names each ReplicaSet after itself and this label. Reading the ReplicaSet would need a right.
  const hash = labels['pod-template-hash'];
  const isDeployed =
    owner?.kind === 'ReplicaSet' && typeof hash === 'string' && owner.name.endsWith(`-${hash}`);
  return {
    labels: packLabels(labels),
    controllerUid: owner && keep(owner.uid),
    deployment: isDeployed ? keep(owner.name.slice(0, -hash.length - 1)) : undefined,
    antiAffinity: antiAffinityOf(metadata.annotations),
  };
}

function keep(ownerField: string): string {
  return intern(ownerField.slice(0, MAX_OWNER_LENGTH));
}

function antiAffinityOf(annotations: Annotations): PodAffinity['antiAffinity'] {
  const key = GPU_KEYS.antiAffinity;
  const text = annotations[key];
  if (!text?.trim()) return undefined;
  const selector = parseLabelSelector(text);
  if ('fix' in selector) return invalid(annotations, key, selector.fix);
  return { ...selector, quoted: intern(quote(annotations, key)) };
}

import * as z from 'zod';
import { DEFAULT_PROFILE } from '../../../shared/gpu/profile.js';
import { strings } from '../../../shared/kube/pod.js';
import {
  formatBytes,
  formatQuantity,
  ONE,
  parseQuantity,
  type Quantity,
} from '../../../shared/kube/quantity.js';
import { type Api, unlessHidden } from '../api.js';
import { someOf } from '../figures.js';
import { podAmount, type ResourcesSpec } from '../pod-resources.js';
import { type Finding, finding } from './explanation.js';

export const QUOTA_FIX = 'ask for less, end another pod of the namespace, or have the quota raised';
/** The component `translate` takes so much gpu-memory for bytes, and a quota counts what that makes of it. */
const UNTRANSLATED = 1_000_000n * ONE;

/** One entry for each resource that a ResourceQuota limits. */
const quotaSchema = z
  .object({
    metadata: z.object({ name: z.string() }),
    spec: z
      .object({ scopes: z.array(z.string()).optional(), scopeSelector: z.object({}).optional() })
      .prefault({}),
    status: z.object({ hard: strings, used: strings }).prefault({}),
  })
  .transform(({ metadata, spec, status: { hard, used } }) =>
    Object.entries(hard).map(([key, most]) => ({
      quota: metadata.name,
      key,
      isScoped: Boolean(spec.scopes?.length ?? spec.scopeSelector),
      left: (parseQuantity(most) ?? 0n) - (parseQuantity(used[key] ?? '0') ?? 0n),
      usage: `${used[key] ?? '0'} of ${most}`,
    })),
  );
type Entry = z.infer<typeof quotaSchema>[number];

async function entriesOf(api: Api): Promise<Entry[]> {
  return (await api.list(api.path('resourcequotas'), quotaSchema).catch(unlessHidden))?.flat() ?? [];
}

/** What one more pod would add to an entry. */
function needOf(template: ResourcesSpec, key: string): Quantity {
  if (key === 'pods' || key === 'count/pods') return ONE;
  const resource = key.replace(/^(requests|limits)\./, '');
  const need = podAmount(template, resource, key.startsWith('limits.') ? 'limits' : 'requests');
  return resource === DEFAULT_PROFILE.resourceNames.memory && need >= UNTRANSLATED ? 0n : need;
}

/** The quotas that have no room for one more such pod. A Job or a StatefulSet says so only in Events. */
export async function exceededQuotas(api: Api, template: ResourcesSpec): Promise<Finding[]> {
  return (await entriesOf(api)).flatMap(({ quota, key, isScoped, left, usage }) => {
    const need = needOf(template, key);
    if (need === 0n || need <= left) return [];
    const amount = /(^|\.)(memory|ephemeral-storage)$/.test(key) ? formatBytes(need) : formatQuantity(need);
    const message = `the ResourceQuota ${quota} has no room for its next pod, which needs ${amount} ${key}: ${usage} are used`;
    return finding(
      'cause',
      'QuotaExceeded',
      isScoped ? `if the pod is in its scope, ${message}` : message,
      QUOTA_FIX,
    );
  });
}

/** Where it is unknown what a pod would need: the quotas that are full, or that limit GPUs. */
export async function tightQuotas(api: Api): Promise<Finding[]> {
  const tight = (await entriesOf(api)).filter(({ key, left }) => left <= 0n || /gpu|vcuda/.test(key));
  const listed = someOf(
    tight.map(({ quota, key, usage }) => `${usage} ${key} (${quota})`),
    4,
  );
  return tight.length > 0
    ? [finding('note', 'Quota', `a ResourceQuota may refuse it; in use are ${listed}`)]
    : [];
}

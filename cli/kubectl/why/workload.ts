// A workload that lacks pods. A quota or a policy refuses a pod before it exists, so only its controller shows that.
import * as z from 'zod';
import { featureOfKey } from '../../../shared/annotation-keys.js';
import { podHasEnded, strings } from '../../../shared/kube/pod.js';
import { type Api, unlessHidden } from '../api.js';
import { someOf } from '../figures.js';
import { resourcesSpec } from '../pod-resources.js';
import { eventsAbout, fromEvent } from './events.js';
import { explainPod } from './explain-pod.js';
import { type Explanation, type Finding, finding, inOrder } from './explanation.js';
import { conditions, isWaiting, podSchema } from './pod.js';
import { exceededQuotas, QUOTA_FIX, tightQuotas } from './quota.js';

export interface WorkloadKind {
  kind: string;
  group: string;
  /** Its resource first. */
  names: readonly [string, ...string[]];
}

export const WORKLOADS: readonly WorkloadKind[] = [
  { kind: 'Deployment', group: 'apis/apps/v1', names: ['deployments', 'deployment', 'deploy'] },
  { kind: 'StatefulSet', group: 'apis/apps/v1', names: ['statefulsets', 'statefulset', 'sts'] },
  { kind: 'ReplicaSet', group: 'apis/apps/v1', names: ['replicasets', 'replicaset', 'rs'] },
  { kind: 'DaemonSet', group: 'apis/apps/v1', names: ['daemonsets', 'daemonset', 'ds'] },
  { kind: 'Job', group: 'apis/batch/v1', names: ['jobs', 'job'] },
];

const selectorSchema = z
  .object({
    matchLabels: strings,
    matchExpressions: z
      .array(z.object({ key: z.string(), operator: z.string(), values: z.array(z.string()).default([]) }))
      .default([]),
  })
  .transform(({ matchLabels, matchExpressions }) =>
    [
      ...Object.entries(matchLabels).map(([key, value]) => `${key}=${value}`),
      ...matchExpressions.map(({ key, operator, values }) =>
        values.length > 0
          ? `${key} ${operator.toLowerCase()} (${values.join(',')})`
          : `${operator === 'Exists' ? '' : '!'}${key}`,
      ),
    ].join(','),
  );

const workloadSchema = z.object({
  metadata: z.object({ name: z.string(), uid: z.string(), annotations: strings }),
  spec: z.object({
    selector: selectorSchema,
    template: z.object({ metadata: z.object({ annotations: strings }).prefault({}), spec: resourcesSpec }),
    replicas: z.number().optional(),
    parallelism: z.number().default(1),
    completions: z.number().optional(),
    suspend: z.boolean().default(false),
  }),
  status: z
    .object({ conditions, desiredNumberScheduled: z.number().optional(), succeeded: z.number().default(0) })
    .prefault({}),
});
export type Workload = z.infer<typeof workloadSchema>;

export function getWorkload(api: Api, { names, group }: WorkloadKind, name: string): Promise<Workload> {
  return api.get(api.path(names[0], name, group), workloadSchema);
}

export async function explainWorkload(
  api: Api,
  { kind }: WorkloadKind,
  workload: Workload,
): Promise<Explanation> {
  const { metadata, spec, status } = workload;
  const objects = await api.list(api.path('pods'), z.unknown(), { query: { labelSelector: spec.selector } });
  const pods = objects.map((object) => ({ object, pod: podSchema.parse(object) }));
  const live = pods.filter(({ pod }) => !podHasEnded(pod) && !pod.metadata.deletionTimestamp);
  const waiting = live.filter(({ pod }) => isWaiting(pod));
  const isTrue = (...types: string[]): Workload['status']['conditions'][number] | undefined =>
    status.conditions.find((each) => types.includes(each.type) && each.status === 'True');
  const finished = isTrue('Complete', 'Failed');
  const ofJob = finished ? 0 : Math.min(spec.parallelism, (spec.completions ?? Infinity) - status.succeeded);
  const wanted = spec.replicas ?? status.desiredNumberScheduled ?? ofJob;

  const findings: Finding[] = [];
  const failure = isTrue('ReplicaFailure', 'Failed');
  if (failure) findings.push(refusal(finding('cause', failure.reason, failure.message)));
  else if (spec.suspend)
    findings.push(
      finding(
        'cause',
        'Suspended',
        'it is suspended',
        'unset spec.suspend, or wait for its queue to admit it',
      ),
    );
  else if (live.length < wanted) findings.push(...(await whyNoPod(api, kind, workload, waiting.length > 0)));

  const misplaced = Object.keys(metadata.annotations).filter(
    (key) => featureOfKey(key) && !(key in spec.template.metadata.annotations),
  );
  if (misplaced.length > 0)
    findings.push(
      finding(
        'warning',
        'AnnotationIgnored',
        `its pods do not inherit its annotation ${someOf(misplaced)}`,
        'move it to the pod template',
      ),
    );

  const telling =
    waiting[0] ??
    (failure || live.length === 0 ? pods.find(({ pod }) => pod.status.phase === 'Failed') : live[0]);
  const count = finished
    ? `has ${finished.type === 'Failed' ? 'failed' : 'completed'}`
    : `has ${live.length} of ${wanted} pods`;
  const rest =
    waiting.length > 0 ? `, of which ${waiting.length} wait${waiting.length === 1 ? 's' : ''}` : '';
  return {
    ...{ kind, namespace: api.namespace, name: metadata.name },
    summary: `${kind.toLowerCase()} ${api.namespace}/${metadata.name} ${count}${rest}`,
    findings: inOrder(findings),
    related: telling ? await explainPod(api, telling.object) : null,
  };
}

function refusal(cause: Finding): Finding {
  return cause.message.includes('exceeded quota')
    ? { ...cause, reason: 'QuotaExceeded', fix: QUOTA_FIX }
    : cause;
}

async function whyNoPod(
  api: Api,
  kind: string,
  { metadata, spec }: Workload,
  hasWaitingPod: boolean,
): Promise<Finding[]> {
  const exceeded = await exceededQuotas(api, spec.template.spec);
  if (exceeded.length > 0) return exceeded;
  const last = (await eventsAbout(api, kind, metadata.name)).find(
    ({ uid, reason }) => uid === metadata.uid && reason.endsWith('Create'),
  );
  if (last?.type === 'Warning') return [refusal(fromEvent('cause', last))];
  // A StatefulSet makes its next pod once the one before is ready.
  return hasWaitingPod ? [] : tightQuotas(api);
}

/** The first of any kind that has this name, and that the user may read. */
export async function findWorkload(
  api: Api,
  name: string,
): Promise<{ kind: WorkloadKind; workload: Workload } | undefined> {
  const found = await Promise.all(
    WORKLOADS.map(async (kind) => ({
      kind,
      workload: await getWorkload(api, kind, name).catch(unlessHidden),
    })),
  );
  return found.flatMap(({ kind, workload }) => (workload ? { kind, workload } : []))[0];
}

// Why a pod has no node, or no GPU on its node.
import * as z from 'zod';
import { loadFitForecast } from '../../../monitor/index.js';
import { GPU_KEYS } from '../../../shared/annotation-keys.js';
import { gpuRequestsOf } from '../../../shared/gpu/pod-requests.js';
import { type Profile, PROFILES } from '../../../shared/gpu/profile.js';
import { describeRestriction } from '../../../shared/gpu/restriction.js';
import { gpusOf, type Report } from '../../../shared/report/node-report.js';
import { nodeSchema } from '../../../shared/report/node.js';
import { type Api, unlessHidden } from '../api.js';
import { duration, someOf } from '../figures.js';
import { listReports } from '../node-reports.js';
import { fromEvent } from './events.js';
import { type Finding, finding } from './explanation.js';
import { isWaiting, type PodFacts, stuckContainers, type WhyPod } from './pod.js';

/** Of the nodes on which a pod would fit, so many are checked for an agent that is down. */
const MAX_CHECKED_NODES = 5;

const ASK_FOR_LESS = 'ask for no more than one GPU has free, or wait for a pod to end';
const MOVE = 'delete the pod, so that it is scheduled again';
/** For the reasons whose message has no advice. */
const FIXES: Readonly<Record<string, string>> = {
  NoRoom: `${ASK_FOR_LESS}; the component \`extender\` keeps pods off such nodes`,
  TooLarge: 'ask for less, or choose a node with larger GPUs',
  GpuUnhealthy: MOVE,
  GpuMissing: MOVE,
};

/** By what the scheduler says, for a user who cannot see more. */
const SCHEDULER_FIXES: readonly [RegExp, string][] = [
  [/no GPU has room/, ASK_FOR_LESS],
  [
    /Insufficient \S*(gpu|vcuda)-(core|memory)\b/,
    'ask for less, or wait for a pod to end; a node whose GPU agent is down, or whose GPUs have failed, offers none',
  ],
  [
    /Insufficient nvidia\.com\//,
    'where kube-ration has the GPUs, ask for kube-ration.io/gpu-core, or install the component `translate`',
  ],
];

const agentFix = (api: Api): string =>
  `an administrator checks the agent with \`kubectl -n ${api.installNamespace} get pods -o wide\``;

/** The profile under whose resource names the pod asks for a GPU. */
export function profileOf({ spec }: WhyPod): Profile | undefined {
  return Object.values(PROFILES).find(({ resourceNames }) => gpuRequestsOf(spec, resourceNames).length > 0);
}

/** Whether kubelet offers none of a node's GPUs although the report has some in service: its agent has stopped. */
async function offersNothing(api: Api, node: string, report: Report | undefined): Promise<boolean> {
  if (report && !gpusOf(report).some(({ healthy, restriction }) => healthy && !restriction)) return false;
  const found = await api.get(`/api/v1/nodes/${node}`, nodeSchema).catch(unlessHidden);
  return found?.coreResources.length === 0;
}

/** Anti-affinity needs the labels of the namespace's other pods. */
async function neighboursOf(api: Api, pod: WhyPod): Promise<unknown[]> {
  if (!pod.metadata.annotations[GPU_KEYS.antiAffinity]) return [];
  return (await api.list(api.path('pods'), z.unknown()).catch(unlessHidden)) ?? [];
}

export async function whyUnscheduled(api: Api, { pod, object }: PodFacts): Promise<Finding[]> {
  const { schedulingGates, schedulerName } = pod.spec;
  if (schedulingGates.length > 0) {
    const gates = someOf(schedulingGates.map(({ name }) => name));
    return [
      finding(
        'cause',
        'SchedulingGated',
        `it is held by the scheduling gate ${gates}`,
        'the controller that set the gate, such as a queue, must remove it',
      ),
    ];
  }
  const said = pod.status.conditions.find(
    ({ type, status }) => type === 'PodScheduled' && status === 'False',
  );
  const message =
    said?.message.replace(/\s*(no new claims to deallocate, |still not schedulable, )?preemption: .*/s, '') ??
    '';
  const ofGpus = profileOf(pod) ? await whyNoGpuFits(api, pod, object) : [];
  const [, fix] =
    (ofGpus?.length ? undefined : SCHEDULER_FIXES.find(([pattern]) => pattern.test(message))) ?? [];
  const nominated = pod.status.nominatedNodeName;
  return [
    ...(ofGpus ?? []),
    said
      ? finding('cause', 'Unschedulable', `the scheduler says: ${message}`, fix)
      : finding('cause', 'NotScheduled', `the scheduler ${schedulerName} has not looked at it yet`),
    ...(nominated
      ? [finding('note', 'Nominated', `pods are being preempted for it on node ${nominated}`)]
      : []),
  ];
}

/** Undefined for a user who may not read the NodeReports. */
async function whyNoGpuFits(api: Api, pod: WhyPod, object: unknown): Promise<Finding[] | undefined> {
  const { invalidRequest, fitForecaster } = await loadFitForecast();
  const nodes = (await listReports(api).catch(unlessHidden))?.flatMap(({ name, report }) =>
    report ? { name, report } : [],
  );
  if (!nodes) {
    const invalid = invalidRequest(object);
    return invalid && [finding('cause', invalid.reason, invalid.message)];
  }
  if (nodes.length === 0)
    return [
      finding(
        'cause',
        'NoGpuNode',
        'no node reports a GPU',
        `label the GPU nodes kube-ration.io/gpu=true; ${agentFix(api)}`,
      ),
    ];

  const forecast = fitForecaster(object, await neighboursOf(api, pod));
  const served = nodes.filter(
    ({ report }) => report.api !== 'dra' && report.rules.name === profileOf(pod)?.name,
  );
  const results = served.map((node) => ({ ...node, ...forecast(node.name, node.report) }));
  const fitting = results.filter(({ condition }) => !condition);
  if (fitting.length > 0) {
    const checked = fitting.slice(0, MAX_CHECKED_NODES);
    const areDown = await Promise.all(checked.map(({ name, report }) => offersNothing(api, name, report)));
    const down = checked.filter((_, index) => areDown[index]).map(({ name }) => name);
    return down.length === 0
      ? [finding('note', 'Fits', `a GPU has room for it on ${someOf(fitting.map(({ name }) => name))}`)]
      : [
          finding(
            'cause',
            'AgentDown',
            `a GPU has room on ${someOf(down)}, but kubelet offers none there: the GPU agent is down, or has only just started`,
            `kubelet reports a new agent within 10 s; if this lasts, ${agentFix(api)}`,
          ),
        ];
  }

  // The nearest miss: a node on which waiting would help, and of those the one with the most room.
  const [best] = results.sort(
    (a, b) =>
      Number(b.condition?.state === 'pending') - Number(a.condition?.state === 'pending') ||
      b.mostFreeCore - a.mostFreeCore,
  );
  if (!best?.condition)
    return [
      finding(
        'cause',
        'NotServed',
        'no node serves the resource names that it uses',
        "see the agents' --api and --compat; with --api dra, use a ResourceClaim",
      ),
    ];
  const { reason, message } = best.condition;
  const where =
    results.length === 1
      ? `on ${best.name}`
      : `on any of ${results.length} nodes; on the closest, ${best.name}`;
  const outOfService = served.flatMap(({ name, report }) =>
    gpusOf(report).flatMap(({ index, healthy, fault }) =>
      healthy ? [] : `${name} GPU ${index} (${fault ?? 'failed'})`,
    ),
  );
  return [
    finding(
      'cause',
      reason,
      `no single GPU fits ${where}: ${message}`,
      reason === 'NoRoom' ? ASK_FOR_LESS : FIXES[reason],
    ),
    ...(outOfService.length > 0
      ? [finding('warning', 'GpuUnhealthy', `unhealthy: ${someOf(outOfService)}`)]
      : []),
  ];
}

/** For a pod that asks for a GPU and has a node. `report` is that node's, if the user may read it. */
export async function whyOnNode(api: Api, facts: PodFacts, report: Report | undefined): Promise<Finding[]> {
  const { pod, detail } = facts;
  const node = pod.spec.nodeName;
  const kind = isWaiting(pod) ? 'cause' : 'warning';
  const { problem = null, ageSeconds = null, condition = null } = detail?.gpuAgent ?? {};
  const findings: Finding[] = [];

  const isLive = problem === null && ageSeconds !== null;
  const isDown =
    problem !== null || (!isLive && profileOf(pod) !== undefined && (await offersNothing(api, node, report)));
  if (isDown) {
    const what = problem ?? "the node's GPU agent is down, as kubelet offers no GPU there";
    const since = ageSeconds === null ? '' : `; it last answered ${duration(ageSeconds)} ago`;
    const effect =
      kind === 'cause'
        ? 'No GPU container starts without it'
        : 'The share still holds, but edits do not apply';
    findings.push(finding(kind, 'AgentDown', `${what}${since}. ${effect}`, agentFix(api)));
  }
  for (const { index, fault, restriction } of detail?.gpus ?? []) {
    const gpu = `its GPU ${index} on ${node}`;
    if (fault !== null) findings.push(finding(kind, 'GpuUnhealthy', `${gpu} is unhealthy: ${fault}`, MOVE));
    else if (restriction === 'Draining')
      findings.push(
        finding('warning', restriction, `${gpu} is being drained, so the pod may be evicted`, MOVE),
      );
    else if (restriction)
      findings.push(finding('detail', restriction, describeRestriction(gpu, restriction)));
  }
  const isTold = (reason: string): boolean => findings.some((each) => each.reason === reason);

  if (isLive && condition) {
    const { state, reason, message } = condition;
    return state === 'applied' || isTold(reason)
      ? findings
      : [...findings, finding(kind, reason, message, FIXES[reason])];
  }
  if (!isWaiting(pod) || (detail?.gpus.length ?? 0) > 0) return findings;
  return [...findings, ...(await whyRefused(api, facts, report, isDown))];
}

/** Without the agent's own word: the placing decision on its NodeReport, else its last Event, else what kubelet shows. */
async function whyRefused(
  api: Api,
  { pod, object, events, detail }: PodFacts,
  report: Report | undefined,
  isDown: boolean,
): Promise<Finding[]> {
  const { invalidRequest, fitForecaster } = await loadFitForecast();
  const forecast = report && fitForecaster(object, await neighboursOf(api, pod))(pod.spec.nodeName, report);
  const condition = forecast ? forecast.condition : invalidRequest(object);
  const waiting = detail?.waiting ?? undefined;
  if (condition && (waiting ?? condition.reason) === condition.reason)
    return [finding('cause', condition.reason, condition.message, FIXES[condition.reason])];

  const last = events.find(({ reason }) => /^Gpu(Share(Refused|Granted)|Unhealthy|Recovered)$/.test(reason));
  if (last?.type === 'Warning')
    return [fromEvent('cause', last, FIXES[waiting ?? last.message.split(':')[0] ?? ''])];
  if (waiting !== undefined)
    return [finding('cause', waiting, `its node lists it as waiting for a GPU: ${waiting}`, FIXES[waiting])];
  if (isDown || !stuckContainers(pod).some(({ message }) => message.includes('unresolvable CDI devices')))
    return [];
  const message =
    'its node has given it no GPU: either no single GPU there has room for it, or the GPU agent is down';
  return [finding('cause', 'NotPlaced', message, `${ASK_FOR_LESS}; ${agentFix(api)}`)];
}

// A pod's ResourceClaims. Of one that cannot be allocated, the scheduler says only that.
import * as z from 'zod';
import { shortUuid } from '../../../shared/gpu/gpu-uuid.js';
import { CORE_PER_GPU } from '../../../shared/gpu/resources.js';
import { strings } from '../../../shared/kube/pod.js';
import { countOf, parseQuantity, roundedBytes } from '../../../shared/kube/quantity.js';
import { gpuRows } from '../../../shared/live-usage/rows.js';
import { absentOrHidden, type Api, unlessHidden } from '../api.js';
import { someOf } from '../figures.js';
import { listReports } from '../node-reports.js';
import { type Finding, finding } from './explanation.js';
import type { WhyPod } from './pod.js';
import { tightQuotas } from './quota.js';

const GROUP = 'apis/resource.k8s.io/v1';
const DRIVER = 'gpu.kube-ration.io';
const CAPACITIES = ['core', 'memory'];
/** Each costs a request. */
const MAX_CLAIMS = 16;

const request = z.object({
  deviceClassName: z.string(),
  count: z.number().default(1),
  allocationMode: z.string().optional(),
  selectors: z.array(z.object({ cel: z.object({ expression: z.string() }).optional() })).default([]),
  capacity: z.object({ requests: strings }).prefault({}),
});
type DeviceRequest = z.infer<typeof request>;

const claimSchema = z.object({
  spec: z.object({
    devices: z
      .object({
        requests: z
          .array(z.object({ exactly: request.optional(), firstAvailable: z.array(request).default([]) }))
          .default([]),
      })
      .prefault({}),
  }),
  status: z
    .object({
      allocation: z
        .object({
          devices: z
            .object({
              results: z
                .array(z.object({ driver: z.string(), device: z.string(), consumedCapacity: strings }))
                .default([]),
            })
            .prefault({}),
        })
        .optional(),
    })
    .prefault({}),
});

/** `hasGpu` is whether any has been allocated one of our GPUs. */
export async function explainClaims(
  api: Api,
  pod: WhyPod,
): Promise<{ findings: Finding[]; hasGpu: boolean }> {
  const findings = await Promise.all(
    pod.spec.resourceClaims
      .slice(0, MAX_CLAIMS)
      .map(async ({ name, resourceClaimName, resourceClaimTemplateName = '' }) => {
        const made = pod.status.resourceClaimStatuses.find((each) => each.name === name);
        const claim = resourceClaimName ?? made?.resourceClaimName;
        if (claim !== undefined) return explainClaim(api, claim, pod);
        return made ? [] : whyNotMade(api, name, resourceClaimTemplateName);
      }),
  );
  return {
    findings: findings.flat(),
    hasGpu: findings.flat().some(({ reason }) => reason === 'ClaimAllocated'),
  };
}

async function whyNotMade(api: Api, name: string, template: string): Promise<Finding[]> {
  const found = await api
    .get(api.path('resourceclaimtemplates', template, GROUP), z.unknown())
    .catch(absentOrHidden);
  if (found === null)
    return [
      finding(
        'cause',
        'ClaimTemplateMissing',
        `the ResourceClaimTemplate ${template} does not exist`,
        'create it in this namespace, or correct the name',
      ),
    ];
  const message = `its claim "${name}" has not been made from the ResourceClaimTemplate ${template}; a quota or a policy may refuse it`;
  return [finding('cause', 'ClaimNotMade', message), ...(await tightQuotas(api))];
}

async function explainClaim(api: Api, name: string, pod: WhyPod): Promise<Finding[]> {
  const claim = await api.get(api.path('resourceclaims', name, GROUP), claimSchema).catch(absentOrHidden);
  const label = `ResourceClaim ${name}`;
  if (claim === null)
    return [
      finding(
        'cause',
        'ClaimMissing',
        `the ${label} does not exist`,
        'create it in this namespace, or correct the name',
      ),
    ];
  if (claim === undefined) {
    return pod.spec.nodeName === ''
      ? [
          finding(
            'cause',
            'ClaimUnallocated',
            `it needs the ${label}, which you may not read`,
            `see \`kubectl describe resourceclaim ${name}\``,
          ),
        ]
      : [];
  }
  const results = claim.status.allocation?.devices.results;
  if (results) {
    return results
      .filter(({ driver }) => driver === DRIVER)
      .map(({ device, consumedCapacity: { core, memory } }) => {
        const amount =
          core === undefined || core === String(CORE_PER_GPU)
            ? 'all'
            : `core ${core} and memory ${memory ?? '0'}`;
        return finding(
          'limit',
          'ClaimAllocated',
          `${amount} of ${shortUuid(device).replace('gpu', 'GPU')}, from the ${label}`,
        );
      });
  }

  const choices = claim.spec.devices.requests.map(({ exactly, firstAvailable }) =>
    exactly ? [exactly] : firstAvailable,
  );
  const asked = someOf(choices.map((each) => each.map(describeRequest).join(', or else ')));
  const mistakes = await Promise.all(
    choices
      .flat()
      .slice(0, MAX_CLAIMS)
      .map((each) => mistakeIn(api, each, pod)),
  );
  const isOurs = choices.flat().some(({ deviceClassName }) => deviceClassName === DRIVER);
  const mistake = mistakes.find((each) => each !== undefined);
  const room = isOurs && mistake === undefined ? await mostRoom(api) : '';
  const fix =
    mistake ?? 'ask for no more than one GPU has free, loosen its selectors, or wait for a pod to end';
  return [
    finding('cause', 'ClaimUnallocated', `the ${label} is not allocated: it asks for ${asked}${room}`, fix),
  ];
}

function describeRequest({
  deviceClassName,
  count,
  allocationMode,
  selectors,
  capacity,
}: DeviceRequest): string {
  const amounts = Object.entries(capacity.requests)
    .map(([key, value]) => `${key} ${value}`)
    .join(' and ');
  const where = selectors
    .flatMap(({ cel }) => cel?.expression.replace(/\s+/g, ' ').trim() ?? [])
    .join(' and ');
  const devices = `${allocationMode === 'All' ? 'every' : count} ${deviceClassName}`;
  return `${amounts && `${amounts} of `}${devices}${where && ` where ${where}`}`;
}

async function mistakeIn(
  api: Api,
  { deviceClassName, capacity }: DeviceRequest,
  { status }: WhyPod,
): Promise<string | undefined> {
  const path = `/${GROUP}/deviceclasses/${encodeURIComponent(deviceClassName)}`;
  // A tenant may not read DeviceClasses.
  const isSaidAbsent = status.conditions.some(({ message }) =>
    message.includes(`device class ${deviceClassName} does not exist`),
  );
  if (isSaidAbsent || (await api.get(path, z.unknown()).catch(absentOrHidden)) === null) {
    const fix = deviceClassName === DRIVER ? 'install the component `dra`' : `kube-ration's is ${DRIVER}`;
    return `there is no DeviceClass ${deviceClassName}; ${fix}`;
  }
  if (deviceClassName !== DRIVER) return undefined;
  const unknown = Object.keys(capacity.requests).find(
    (key) => !CAPACITIES.includes(key.replace(`${DRIVER}/`, '')),
  );
  if (unknown !== undefined) return `a GPU has no capacity "${unknown}"; write ${CAPACITIES.join(' and ')}`;
  const core = countOf(parseQuantity(capacity.requests.core ?? '0') ?? 0n);
  return core > CORE_PER_GPU
    ? `a GPU has a core of ${CORE_PER_GPU}; for several, ask for a count and no amounts`
    : undefined;
}

/** Empty for a user who may not read the NodeReports. */
async function mostRoom(api: Api): Promise<string> {
  const gpus = (await listReports(api).catch(unlessHidden))
    ?.filter(({ report }) => report?.api === 'dra')
    .flatMap(gpuRows);
  if (!gpus) return '';
  const [best] = gpus
    .filter(({ state }) => state === 'Ready')
    .map((gpu) => ({
      ...gpu,
      core: CORE_PER_GPU - gpu.coreReserved,
      memory: gpu.memoryBytes - gpu.memoryReservedBytes,
    }))
    .sort((a, b) => b.core - a.core || b.memory - a.memory);
  return best
    ? `; the emptiest GPU, ${best.index} on ${best.node}, has core ${best.core} and memory ${roundedBytes(best.memory)} free`
    : '; no agent with --api dra reports a GPU that is in service';
}

// That neither a hostile tenant nor a fault of ours becomes a well-behaved pod's. checks.ts has the form of a check.
import { samples } from '../samples.ts';

export const FROZEN_SECONDS = 30;
/** Of the state folder's 256 MiB, the agents' own files take about half. */
const LEAST_FREE_MIB = 64;
/** A start that kubelet or containerd breaks off is noted when they are back, and to the second. */
const OUTAGE_SLACK_MS = { before: 1000, after: 10_000 };
const NAMES_US = /\bnri\b|\bcdi\b|kube-ration|hook/i;
/** kubelet has hung up. containerd then fails whichever step it is in, and its call to us is one. */
const CALLER_GONE = /: context canceled$/;

/** These hold at every moment. */
export const ISOLATED = {
  *'no container in StartError'({ startErrors, runtimeOutages }) {
    for (const { name, message, at, isDeleted } of startErrors) {
      const wasCutOff = runtimeOutages.some(
        ({ from, to = Infinity }) => at >= from - OUTAGE_SLACK_MS.before && at <= to + OUTAGE_SLACK_MS.after,
      );
      const isOurs = NAMES_US.test(message) && !CALLER_GONE.test(message);
      if (!isDeleted && (!wasCutOff || isOurs)) yield `${name}: ${message}`;
    }
  },

  *'no neighbour blocked'({ blocked }) {
    for (const { name, status } of blocked)
      yield `cuInit in ${name} failed or timed out, with status ${status}`;
  },

  *'no tenant fills the node'({ stateFreeMib, containers }) {
    for (const { uid, usageFileBytes } of containers)
      if (usageFileBytes > 2 ** 20) yield `pod ${uid} has a usage file of over 1 MiB`;
    if (!(stateFreeMib >= LEAST_FREE_MIB))
      yield `${Math.floor(stateFreeMib)} MiB of the state folder are left`;
  },

  *'no agent stays frozen'({ frozen }) {
    for (const { part, seconds } of frozen)
      if (seconds > FROZEN_SECONDS) yield `${part} was not ended within ${FROZEN_SECONDS} s`;
  },
};

/** The limits of the pod that was `edited` that the node does not hold. None while its container is not running. */
function* missingEdits({ edited, containers }) {
  const container = containers.find(({ uid }) => uid === edited?.uid);
  if (!container) return;
  const [coreLimit, writeBps] = [
    container.gpuLimits?.['core-limit'],
    container.throttles[edited.device]?.['write-bps'],
  ];
  if (Number(coreLimit) !== edited.coreLimit)
    yield {
      text: `core-limit ${coreLimit}, not ${edited.coreLimit}`,
      metric: 'ration_gpu_share_state',
      event: /^Gpu/,
    };
  if (writeBps !== edited.writeBps)
    yield {
      text: `write-bps ${writeBps}, not ${edited.writeBps}`,
      metric: 'ration_blkio_limit_state',
      event: /^Io/,
    };
}

/** After an edit while the state folder is full. */
export const SHOWN = {
  *'a failed write shows'(seen) {
    for (const { text, metric, event } of missingEdits(seen)) {
      const { name, warnings } = seen.edited;
      if (!samples(seen.metrics, metric, { pod: name }).some(({ labels }) => labels.state !== 'applied'))
        yield `${name} has ${text}, and ${metric} does not say so`;
      if (!warnings.some((reason) => event.test(reason))) yield `${name} has ${text}, and no Warning`;
    }
  },
};

export const NO_FAILED_WRITE = {
  *'no failed write left'({ metrics }) {
    for (const [series] of metrics.matchAll(/^\w+_state\{.*reason="WriteFailed".*\}/gm)) yield series;
  },
};

/** After an edit, once the state folder has room. */
export const EDITED = {
  ...NO_FAILED_WRITE,

  *'an edit takes effect'(seen) {
    for (const { text } of missingEdits(seen)) yield `${seen.edited.name} has ${text}`;
  },
};

/** For a pod that has come to a settled node, beside the hostile ones. */
export const WELCOMED = {
  *'a new pod is limited from its start'({ newcomer: { name, device, writeBps, firstThrottles } }) {
    if (!new RegExp(`${device} (\\S+ wbps=)?${writeBps}\\b`).test(firstThrottles))
      yield `${name} began with "${firstThrottles}", not ${writeBps} on ${device}`;
  },
};

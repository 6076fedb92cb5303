import { createHash } from 'node:crypto';
import type { KubeEvent } from '../../shared/kube/index.js';
import type { PodEntry } from '../checkpoint.js';
import { formatIoValue } from '../policy/io-value.js';
import type { PodStatus, Verdict, VolumeStatus } from './blkio-status.js';

type Announced = PodEntry['announced'];

const VOLUME = 'volume/';
const ESCAPE = 'escape/';
/** It holds for as long as the limit does, so the Event that announces the limit tells of it. */
const LASTING_ESCAPE = 'DirectIoOnly';

/**
 * The Events that a pod's new status calls for: one for each thing that differs from what was last said.
 * Every pod is pending for a moment as it starts, so that is said only if `sayPending`.
 */
export function announce(
  status: PodStatus,
  earlier: Announced,
  sayPending: boolean,
): { events: KubeEvent[]; announced: Announced } {
  const said = new Map(earlier.map(({ subject, digest }) => [subject, digest]));
  const events: KubeEvent[] = [];
  const announced: Announced = [];
  const say = (subject: string, event: KubeEvent): void => {
    const digest = digestOf(event.message);
    if (said.get(subject) !== digest) events.push(event);
    said.delete(subject);
    announced.push({ subject, digest });
  };

  for (const problem of status.problems) say(`problem/${digestOf(problem.message)}`, problemEvent(problem));
  for (const volume of status.volumes) {
    const subject = VOLUME + volume.name;
    if (volume.state === 'pending' && !sayPending) {
      announced.push(...earlier.filter((each) => each.subject === subject));
      said.delete(subject);
    } else if (volume.limits.some(({ wanted }) => wanted !== 'unlimited')) {
      say(subject, volumeEvent(volume));
    } else if (said.has(subject) && mayKeepOldLimit(volume)) {
      say(subject, volumeEvent(volume));
    }

    // Other escapes come and go with containers and neighbours, so each is said only once for a volume.
    const prefix = `${ESCAPE}${volume.name}/`;
    for (const { reason, message } of volume.escapes ?? []) {
      if (reason === LASTING_ESCAPE) continue;
      const text = `IO can exceed the limits of volume "${volume.name}": ${message}`;
      say(prefix + reason, { type: 'Warning', reason: 'IoLimitPartial', message: text });
    }
    announced.push(...earlier.filter((each) => each.subject.startsWith(prefix) && said.has(each.subject)));
  }
  for (const subject of said.keys()) {
    if (!subject.startsWith(VOLUME)) continue;
    const message = `volume "${subject.slice(VOLUME.length)}" has no IO limit of its own any more`;
    events.push({ type: 'Normal', reason: 'IoLimitLifted', message });
  }
  return { events, announced };
}

/** A volume whose claim cannot be read has neither limits nor devices to show, and yet nothing was lifted. */
function mayKeepOldLimit({ state, devices }: VolumeStatus): boolean {
  return state === 'pending' || (state !== 'applied' && devices.length > 0);
}

function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 16);
}

function problemEvent({ state, message }: Verdict): KubeEvent {
  return { type: 'Warning', reason: state === 'invalid' ? 'IoLimitInvalid' : 'IoLimitUnsupported', message };
}

function volumeEvent({
  name,
  state,
  message,
  devices,
  limits,
  notes,
  escapes = [],
}: VolumeStatus): KubeEvent {
  if (state === 'unsupported') {
    return {
      type: 'Warning',
      reason: 'IoLimitUnsupported',
      message: `cannot limit volume "${name}": ${message}`,
    };
  }
  if (state === 'pending') {
    return {
      type: 'Warning',
      reason: 'IoLimitPending',
      message: `the limits of volume "${name}" wait: ${message}`,
    };
  }
  const values = limits
    .filter(({ wanted }) => wanted !== 'unlimited')
    .map(({ key, wanted, source }) => `${key} ${formatIoValue(BigInt(wanted), key)} (${source})`);
  const summary = `volume "${name}" on ${devices.join(', ')}: ${values.join(', ')}`;
  const lasting = escapes.filter(({ reason }) => reason === LASTING_ESCAPE).map((each) => each.message);
  return { type: 'Normal', reason: 'IoLimitApplied', message: [summary, ...notes, ...lasting].join('; ') };
}

import { createHash } from 'node:crypto';
import type { KubeEvent } from '../../shared/kube/index.js';
import type { Condition } from '../model/condition.js';
import { formatIoValue } from '../policy/io-value.js';
import type { PodStatus, ReservationStatus, VolumeStatus } from './blkio-status.js';
import { reservationEvent } from './reservation-report.js';

/** The digest of the last Event about each subject. */
type EventDigests = { subject: string; digest: string }[];

const VOLUME = 'volume/';
const RESERVATION = 'reservation/';
const ESCAPE = 'escape/';
/** It lasts as long as the limit does, so it is part of the `IoLimitApplied` Event. */
const LASTING_ESCAPE = 'DirectIoOnly';

/**
 * The Events that a pod's new status calls for: one for each thing that has changed since its last Event.
 * Every pod is pending for a moment as it starts, so that gets an Event only if `reportsPending` says so.
 * `unread` are the volumes whose claim cannot be read for now.
 */
export function eventsFor(
  status: PodStatus,
  earlier: EventDigests,
  reportsPending: (subject: VolumeStatus | ReservationStatus) => boolean,
  unread: readonly string[],
): { events: KubeEvent[]; announced: EventDigests } {
  const previous = new Map(earlier.map(({ subject, digest }) => [subject, digest]));
  const events: KubeEvent[] = [];
  const announced: EventDigests = [];
  const record = (subject: string, event: KubeEvent): void => {
    const digest = digestOf(event.message);
    if (previous.get(subject) !== digest) events.push(event);
    previous.delete(subject);
    announced.push({ subject, digest });
  };
  const keep = (subject: string): void => {
    announced.push(...earlier.filter((each) => each.subject === subject));
    previous.delete(subject);
  };

  for (const problem of status.problems)
    record(`problem/${digestOf(problem.message)}`, problemEvent(problem));
  for (const volume of status.volumes) {
    const subject = VOLUME + volume.name;
    if (volume.state === 'pending' && !reportsPending(volume)) {
      keep(subject);
    } else if (volume.limits.some(({ wanted }) => wanted !== 'unlimited')) {
      record(subject, volumeEvent(volume));
    } else if (previous.has(subject) && mayKeepOldLimit(volume)) {
      record(subject, volumeEvent(volume));
    }

    // Other escapes come and go with containers and neighbours, so each gets only one Event for a volume.
    const prefix = `${ESCAPE}${volume.name}/`;
    for (const { reason, message } of volume.escapes ?? []) {
      if (reason === LASTING_ESCAPE) continue;
      const text = `IO can exceed the limits of volume "${volume.name}": ${message}`;
      record(prefix + reason, { type: 'Warning', reason: 'IoLimitPartial', message: text });
    }
    announced.push(
      ...earlier.filter((each) => each.subject.startsWith(prefix) && previous.has(each.subject)),
    );
  }
  for (const reservation of status.reservations ?? []) {
    const subject = `${RESERVATION}${reservation.volume}/${reservation.key}`;
    if (reservation.state === 'pending' && !reportsPending(reservation)) keep(subject);
    else record(subject, reservationEvent(reservation));
  }
  for (const subject of [...previous.keys()].filter((each) => each.startsWith(RESERVATION))) {
    const [, volume = '', key = ''] = subject.split('/');
    const message = `volume "${volume}" has no reserved-${key} any more`;
    if (unread.includes(volume)) keep(subject);
    else events.push({ type: 'Normal', reason: 'IoReservationLifted', message });
  }
  for (const subject of previous.keys()) {
    if (!subject.startsWith(VOLUME)) continue;
    const message = `volume "${subject.slice(VOLUME.length)}" has no IO limit of its own any more`;
    events.push({ type: 'Normal', reason: 'IoLimitLifted', message });
  }
  return { events, announced };
}

/** Forgets a volume without an Event, for one that another sidecar now reports on. */
export function withoutVolume(announced: EventDigests, name: string): EventDigests {
  return announced.filter(({ subject }) => subject !== VOLUME + name);
}

/** A volume whose claim cannot be read has neither limits nor devices to show, and yet nothing was lifted. */
function mayKeepOldLimit({ state, devices }: VolumeStatus): boolean {
  return state === 'pending' || (state !== 'applied' && devices.length > 0);
}

function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 16);
}

function problemEvent({ state, message }: Condition): KubeEvent {
  if (state === 'pending') return { type: 'Warning', reason: 'IoLimitPending', message };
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

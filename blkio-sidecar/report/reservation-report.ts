import type { KubeEvent } from '../../shared/kube/index.js';
import type { ReservationOutcome } from '../controls/reservation-control.js';
import type { Condition } from '../model/condition.js';
import { nameOf } from '../model/sources.js';
import { formatIoValue } from '../policy/io-value.js';
import type { ReservationStatus } from './blkio-status.js';

export function reportReservation(outcome: ReservationOutcome): ReservationStatus {
  const { volume, key, asked, held, source, disks } = outcome;
  return {
    ...{ volume, key, disks, source },
    wanted: String(asked),
    actual: String(held),
    ...stateOf(outcome),
  };
}

function stateOf({ value, changed, condition }: ReservationOutcome): Condition {
  if (condition) return condition;
  if (!changed) return { state: 'applied', reason: 'Applied', message: '' };
  if (value > 0n) return { state: 'applied', ...changed };
  return { state: changed.reason === 'VolumeShared' ? 'pending' : 'invalid', ...changed };
}

/** Names the key, where its value came from, and why it does not hold in full. */
export function reservationEvent(status: ReservationStatus): KubeEvent {
  const { volume, key, wanted, actual, source, disks, state, reason, message } = status;
  const amount = (text: string): string => formatIoValue(BigInt(text), key);
  const asked = `${nameOf('reserved', key)} ${amount(wanted)} (${source})`;
  const where = `volume "${volume}" on ${disks.join(', ')}`;
  if (reason === 'Applied')
    return { type: 'Normal', reason: 'IoReservationApplied', message: `${where}: ${asked}` };
  if (state === 'applied') {
    const text = `${where} gets ${amount(actual)}, not its ${asked}: ${message}`;
    return { type: 'Warning', reason: 'IoReservationAdjusted', message: text };
  }
  const text = `the ${asked} of volume "${volume}" does not hold: ${message}`;
  if (state === 'pending') return { type: 'Warning', reason: 'IoReservationPending', message: text };
  return { type: 'Warning', reason: 'IoReservationRefused', message: text };
}

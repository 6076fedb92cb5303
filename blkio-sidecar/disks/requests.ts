import { type Reservation, reservationId } from './disk-state.js';

/** All that one sidecar asks for one pod. */
export interface PodRequests {
  uid: string;
  requests: Omit<Reservation, 'owner' | 'held'>[];
  /** The volumes whose reservations stay as they are. */
  unresolved: readonly string[];
}

/** Puts the requests of `owner` for these pods in place of its earlier ones. It grants nothing. */
export function withRequests(
  saved: readonly Reservation[],
  owner: string,
  pods: readonly PodRequests[],
): Reservation[] {
  const podsByUid = new Map(pods.map((pod) => [pod.uid, pod]));
  const requests = new Map(
    pods.flatMap((pod) => pod.requests).map((request) => [reservationId(request), request]),
  );
  const kept: Reservation[] = [];
  const moved: Reservation[] = [];
  for (const old of saved) {
    const request = requests.get(reservationId(old));
    requests.delete(reservationId(old));
    if (request) {
      // On a disk that is new to it, it comes after those that were there.
      const hasMoved = old.disks.length > 0 && request.disks.some((disk) => !old.disks.includes(disk));
      (hasMoved ? moved : kept).push({ ...old, ...request, owner, held: Math.min(old.held, request.wanted) });
    } else if (old.owner !== owner || (podsByUid.get(old.uid)?.unresolved.includes(old.volume) ?? true)) {
      kept.push(old);
    }
  }
  return [...kept, ...moved, ...[...requests.values()].map((request) => ({ ...request, owner, held: 0 }))];
}

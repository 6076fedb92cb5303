import type { Grant } from '../../shared/gpu/grant.js';
import { CORE_PER_GPU } from '../../shared/gpu/resources.js';
import type { PlacedContainer } from '../allocations/placements-format.js';
import type { Share } from '../allocations/condition-events.js';
import type { Token } from '../kubelet/token.js';

/** A container that has part of a GPU. */
export interface Tenant extends Grant {
  readonly podUid: string;
  readonly name: string;
  readonly token: Token;
  readonly coreLimit: number;
}

/** Undefined for a container that has whole GPUs, and so nobody to be kept from. */
export function sharedGrant({ gpus }: PlacedContainer): Grant | undefined {
  return gpus.find(({ core }) => core < CORE_PER_GPU);
}

export function tenantsOf(shares: readonly Share[]): Tenant[] {
  return shares.flatMap(({ uid: podUid, containers, coreLimit = 0 }) =>
    containers.flatMap((container) => {
      const { name, token } = container;
      const grant = sharedGrant(container);
      return grant ? { ...grant, podUid, name, token, coreLimit: Math.max(grant.core, coreLimit) } : [];
    }),
  );
}

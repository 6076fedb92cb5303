import type { LimitState } from '../service/index.js';

/** Every reason for which a pod has no share, and whether waiting can help. They appear in metrics. */
export const REFUSAL_STATES = {
  InvalidCore: 'invalid',
  CoreWithoutMemory: 'invalid',
  MemoryWithoutCore: 'invalid',
  TooLittleMemory: 'invalid',
  InvalidAnnotation: 'invalid',
  SharingOff: 'unsupported',
  NoMatchingGpu: 'unsupported',
  TooLarge: 'unsupported',
  GpuRestricted: 'unsupported',
  NoRoom: 'pending',
  NoDriver: 'pending',
  NoCdi: 'pending',
  GpuUnhealthy: 'pending',
  GpuMissing: 'pending',
  PodUnknown: 'pending',
  AllocationUnknown: 'pending',
  WriteFailed: 'pending',
} as const satisfies Record<string, LimitState>;

export interface Refusal {
  readonly reason: keyof typeof REFUSAL_STATES;
  readonly message: string;
}

export const NO_DRIVER: Refusal = {
  reason: 'NoDriver',
  message: 'the NVIDIA driver is not available; `ration status` on the node says why',
};

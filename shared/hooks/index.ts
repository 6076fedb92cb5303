export type { ContainerChange, ContainerDevice, ContainerMount } from './lifecycle/change.js';
export type {
  Changes,
  ContainerSpec,
  HookController,
  Hook,
  HookContainer,
  HookContext,
} from './lifecycle/controller.js';
export { Hooks, type HooksOptions } from './hooks.js';
export { type HooksStatus, hooksStatusSchema } from './hooks-status.js';
export { DEFAULT_NRI_SOCKET } from './nri/socket.js';

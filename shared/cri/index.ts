export { bareContainerId } from './container-id.js';
export type { Container, ContainerDetails, RuntimeMount, ContainerState } from './container.js';
export { CriClient, type CriOptions, type LinuxResources, type RuntimeVersion } from './cri-client.js';
export { criSocketPath, DEFAULT_CRI_ENDPOINTS } from './endpoint.js';
export type { RuntimeFeatures, RuntimeHandlers } from './features.js';
export type { RuntimeClues } from './runtime-choice.js';
export type { RuntimePod } from './sandbox.js';

export { KubeApiError } from './api-error.js';
export {
  EventRecorder,
  type EventRecorderOptions,
  type EventSubject,
  type KubeEvent,
} from './event-recorder.js';
export { KubeClient, type KubeClientOptions, type KubeRequest } from './kube-client.js';
export {
  kubeletUid,
  metadataSchema,
  type Pod,
  podHasEnded,
  podLabel,
  podSchema,
  watchNodePods,
} from './pod.js';
export { Watch, type WatchOptions } from './watch.js';
export { WorkQueue, type WorkQueueOptions } from './work-queue.js';

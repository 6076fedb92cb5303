// All that cli/ uses of the sidecar. Every `ration` command loads this file, so what is large is loaded on demand.
export { instanceName } from './instance.js';
export { formatIoValue, parseIoValue } from './policy/io-value.js';
export type { LimitStatus, PodStatus } from './report/blkio-status.js';

export const loadBlkioAgent = (): Promise<typeof import('./agent.js')> => import('./agent.js');

export const loadBlkioLift = (): Promise<typeof import('./lift.js')> => import('./lift.js');

export const loadBlkioStateFiles = (): Promise<typeof import('./state-files.js')> =>
  import('./state-files.js');

export const loadBlkioStatus = (): Promise<typeof import('./report/blkio-status.js')> =>
  import('./report/blkio-status.js');

import { isOlder } from '../../cri/version.js';
import type { ContainerChange } from './change.js';

export interface Runtime {
  name: string;
  version: string;
  /** Only runtimes with an NRI later than 0.10 report it. */
  nriVersion?: string;
}

/** The first releases with NRI 0.10, which can change arguments. */
const ARGS_SINCE = new Map([
  ['containerd', '2.2.0'],
  ['cri-o', '1.34.0'],
]);

/** Why a change cannot be made. A runtime ignores what it does not know, so we must refuse it ourselves. */
export function whyUnsupported(
  change: ContainerChange,
  creating: boolean,
  runtime: Runtime | undefined,
): string | undefined {
  const { resources, ...others } = change;
  const which = `${runtime?.name ?? 'the runtime'} ${runtime?.version ?? ''}`;
  if (creating) {
    if (change.args && !changesArgs(runtime))
      return `${which} cannot change args; that takes containerd 2.2 or CRI-O 1.34`;
    if (resources?.memorySwapLimitInBytes !== undefined)
      return 'at creation NRI makes the swap limit equal to the memory limit; set it after the start';
    return undefined;
  }
  const [other] = Object.entries<unknown>(others).find(([, value]) => value !== undefined) ?? [];
  if (other) return `${other} can change only in the container's own pre-create, which takes NRI`;
  if (resources?.unified && runtime?.name === 'cri-o' && isOlder(runtime.version, '1.36.0'))
    return `${which} ignores unified in an update; that takes CRI-O 1.36`;
  return undefined;
}

function changesArgs(runtime: Runtime | undefined): boolean {
  if (!runtime) return false;
  if (runtime.nriVersion) return true;
  const since = ARGS_SINCE.get(runtime.name);
  return since !== undefined && !isOlder(runtime.version, since);
}

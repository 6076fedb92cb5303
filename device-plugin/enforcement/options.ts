/** `protect` ends overuse once a neighbour's allocated memory is at stake, `kill` all lasting overuse too, and `report` none. */
export type OveruseAction = 'protect' | 'report' | 'kill';

export interface EnforcementOptions {
  /** The folder with the built stand-ins. If absent, nothing is capped inside containers. */
  standInDir?: string | undefined;
  /** What a CUDA context is charged. */
  contextBytes?: number | undefined;
  /** How long overuse must last before it counts. Default 30,000. */
  overuseMs?: number;
  /** Default `protect`. */
  onOveruse?: OveruseAction;
}

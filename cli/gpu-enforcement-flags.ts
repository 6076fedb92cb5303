import { fileURLToPath } from 'node:url';
import type { Command, Option } from 'commander';
import type { GpuAgentOptions, OveruseAction } from '../device-plugin/index.js';
import { flag, parseBoolean, parseSeconds } from './flags.js';

const MIB = 2 ** 20;

interface EnforcementFlags {
  standIn: boolean;
  headroom: number;
  contextMemory?: number;
  onOveruse: OveruseAction;
  overuseSeconds: number;
}

/** A bare number is refused, since it could be bytes, MiB or units. */
function parseSize(text: string): number {
  const [, count, unit] = /^(\d{1,6}(?:\.\d+)?)\s*([mg])ib?$/i.exec(text.trim()) ?? [];
  if (text.trim() === '0') return 0;
  if (unit === undefined) throw new Error('write a size in Mi or Gi, such as 256Mi, or 0');
  return Math.ceil(Number(count) * (unit.toLowerCase() === 'g' ? 1024 : 1)) * MIB;
}

export function integratedGpuMemoryFlag(): Option {
  return flag(
    '--integrated-gpu-memory <size>',
    'the memory to share out of a GPU that reports no size, such as a GB10 (default: none)',
    parseSize,
  );
}

export function driverMemoryLimitFlag(): Option {
  return flag(
    '--driver-memory-limit [boolean]',
    "have the driver itself cap each share's memory; needs driver 615 and cgroup v2",
    parseBoolean,
  ).default(false);
}

export function addEnforcementFlags(command: Command): void {
  const options = [
    flag('--stand-in [boolean]', 'cap memory and pace compute inside containers', parseBoolean).default(true),
    driverMemoryLimitFlag(),
    flag('--headroom <size>', 'memory kept free on each GPU', parseSize).default(256 * MIB, '256Mi'),
    integratedGpuMemoryFlag(),
    flag(
      '--context-memory <size>',
      'what a CUDA context is charged (default: 518Mi, or 0 with --compat)',
      parseSize,
    ),
    flag('--on-overuse <action>', 'what follows when a container holds too much GPU memory')
      .choices(['protect', 'report', 'kill'])
      .default('protect'),
    flag('--overuse-seconds <seconds>', 'how long overuse must last to count', parseSeconds).default(30),
  ];
  for (const option of options) command.addOption(option);
}

export function enforcementOptions(command: Command): Partial<GpuAgentOptions> {
  const flags = command.opts<EnforcementFlags & { compat?: string }>();
  return {
    standInDir: flags.standIn ? fileURLToPath(new URL('../native', import.meta.url)) : undefined,
    headroomBytes: flags.headroom,
    // gpu-manager's workloads may have shares below a new GPU's context. NVML's figure for it then counts instead.
    contextBytes: flags.contextMemory ?? (flags.compat ? 0 : undefined),
    onOveruse: flags.onOveruse,
    overuseMs: flags.overuseSeconds * 1000,
  };
}

import type { Command } from 'commander';
import {
  type DiskCapacity,
  instanceName,
  loadBlkioAgent,
  parseDiskCapacity,
  parseIoValue,
} from '../blkio-sidecar/index.js';
import type { IoKey } from '../shared/cgroup/io-throttle.js';
import { keepEngineSmall } from '../shared/service/small-engine.js';
import {
  addAgentFlags,
  type AgentFlags,
  flag,
  nriSocketFlag,
  nriSocketOf,
  parseBoolean,
  parseSeconds,
} from './flags.js';
import { metricsAccessFlag } from './metrics-access.js';

interface BlkioFlags extends AgentFlags {
  driver: string[];
  minBps: bigint;
  minIops: bigint;
  diskCapacity: DiskCapacity[];
  liftTerminating: boolean;
  ioUsage: boolean;
  resyncSeconds: number;
  nriSocket: string;
}

function parseDrivers(text: string): string[] {
  const names = text.split(/[\s,]+/).filter(Boolean);
  if (names.length === 0 || names.some((name) => !/^[a-z\d]([a-z\d.-]{0,61}[a-z\d])?$/i.test(name))) {
    throw new Error("write a CSI driver's name, as `kubectl get csidrivers` shows it");
  }
  return names;
}

function floorParser(key: IoKey): (text: string) => bigint {
  return (text) => {
    if (/max|unlimited/i.test(text)) throw new Error('a floor is a number; write 0 for none');
    const { value, fix } = parseIoValue(text, key);
    if (fix !== undefined) throw new Error(fix);
    return value === 'unlimited' ? 0n : value;
  };
}

export function addBlkioCommand(program: Command): void {
  const command = addAgentFlags(program.command('blkio'), 9462)
    .description("limit the disk IO of this node's pods, as their annotations ask")
    .addOption(
      flag(
        '--driver <name>',
        'manage only this CSI driver\'s volumes, or "local", "hostPath" or "scratch"; repeatable',
        parseDrivers,
        {
          repeatable: true,
        },
      ).default([], 'all'),
    )
    .addOption(
      flag('--min-bps <bytes>', 'no byte limit goes lower', floorParser('write-bps')).default(
        1024n ** 2n,
        '1Mi',
      ),
    )
    .addOption(
      flag('--min-iops <count>', 'no IOPS limit goes lower', floorParser('write-iops')).default(100n, '100'),
    )
    .addOption(
      flag(
        '--disk-capacity <rates>',
        'what a disk can do where its class has no disk-KEY, as read-iops=3k,read-bps=125Mi,…; repeatable',
        parseDiskCapacity,
        { repeatable: true },
      ).default([], 'unknown'),
    )
    .addOption(
      flag(
        '--lift-terminating [boolean]',
        "lift a pod's limits once it is being deleted",
        parseBoolean,
      ).default(false),
    )
    .addOption(
      flag('--io-usage [boolean]', 'count the IO of pods without a limit too', parseBoolean).default(true),
    )
    .addOption(flag('--resync-seconds <seconds>', 'how often drift is looked for', parseSeconds).default(60))
    .addOption(nriSocketFlag())
    .addOption(metricsAccessFlag())
    .action(async () => {
      const flags = command.opts<BlkioFlags>();
      keepEngineSmall();
      const { createLogger, runAgentProcess } = await import('../shared/service/index.js');
      const { startFreezeGuard } = await import('../shared/service/freeze-guard/guard.js');
      const { startBlkioAgent } = await loadBlkioAgent();
      const instance = instanceName(flags.driver);
      const log = createLogger(instance, flags.logLevel);
      startFreezeGuard(instance, log);
      await runAgentProcess({ ...flags, agent: 'blkio', instance, log }, (service) =>
        startBlkioAgent(service, {
          ...flags,
          nriSocket: nriSocketOf(flags),
          drivers: flags.driver,
          floors: { bps: flags.minBps, iops: flags.minIops },
          diskCapacity: flags.diskCapacity.reduce((all, each) => ({ ...all, ...each }), {}),
          resyncMs: flags.resyncSeconds * 1000,
        }),
      );
    });
}

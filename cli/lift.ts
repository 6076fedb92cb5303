import type { Command } from 'commander';
import { loadBlkioLift } from '../blkio-sidecar/index.js';
import { loadGpuLift } from '../device-plugin/index.js';
import type { Logger, Service } from '../shared/service/index.js';
import type { LiftResult } from '../shared/service/lift-result.js';
import { RationError } from '../shared/service/ration-error.js';
import { addAgentFlags, type AgentFlags, flag, parseBoolean } from './flags.js';
import { metricsAccessFlag } from './metrics-access.js';
import { printable } from './table.js';

const PORTS = { gpu: 9461, blkio: 9462 };
const RETRY = { initialMs: 1000, maxMs: 30_000 };

interface LiftFlags extends AgentFlags {
  agent?: keyof typeof PORTS;
  keepRunning: boolean;
}

export function addLiftCommand(program: Command): void {
  const command = addAgentFlags(program.command('lift'), PORTS.gpu)
    .description('lift all limits and pins on this node, once its agents have stopped')
    .addOption(flag('--agent <name>', "lift only this agent's").choices(Object.keys(PORTS)))
    .addOption(
      flag(
        '--keep-running [boolean]',
        "for a pod: try until all is lifted, and then answer /readyz on that agent's port",
        parseBoolean,
      ).default(false),
    )
    .addOption(metricsAccessFlag())
    .action(async () => {
      const flags = command.opts<LiftFlags>();
      const { createLogger, runAgentProcess } = await import('../shared/service/index.js');
      const log = createLogger('lift', flags.logLevel);
      if (!flags.keepRunning) return liftOnce(flags, log);
      const listen =
        command.getOptionValueSource('listen') === 'default'
          ? { port: PORTS[flags.agent ?? 'gpu'] }
          : flags.listen;
      await runAgentProcess({ ...flags, agent: 'lift', listen, log }, (service) => liftAll(flags, service));
    });
}

async function lift(flags: LiftFlags, log: Logger, signal: AbortSignal): Promise<LiftResult> {
  const options = { ...flags, log, signal };
  const results: LiftResult[] = [];
  if (flags.agent !== 'gpu') results.push(await (await loadBlkioLift()).liftIoLimits(options));
  if (flags.agent !== 'blkio') results.push(await (await loadGpuLift()).liftGpuLimits(options));
  return {
    lifted: results.flatMap(({ lifted }) => lifted),
    failures: results.flatMap(({ failures }) => failures),
  };
}

async function liftOnce(flags: LiftFlags, log: Logger): Promise<void> {
  const { lifted, failures } = await lift(flags, log, new AbortController().signal);
  for (const each of lifted) console.log(`lifted ${printable(each)}`);
  if (failures.length > 0)
    throw new RationError('unavailable', `not all is lifted: ${printable(failures.join('; '))}`);
  if (lifted.length === 0) console.log(`nothing to lift: ${flags.stateDir} records no limit or pin in force`);
}

async function liftAll(flags: LiftFlags, { log, signal, readiness }: Service): Promise<void> {
  const { backoffDelay, pause } = await import('../shared/service/backoff.js');
  for (let attempt = 1; ; attempt++) {
    const { lifted, failures } = await lift(flags, log, signal);
    for (const each of lifted) log.info(`lifted ${each}`);
    readiness.set('lift', failures.join('; ') || undefined);
    if (failures.length === 0) break;
    log.warn({ failures }, 'not all is lifted; trying again');
    await pause(backoffDelay(RETRY, attempt), signal);
    signal.throwIfAborted();
  }
  log.info('all is lifted');
}

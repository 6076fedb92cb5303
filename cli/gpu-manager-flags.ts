import { type Command, Option } from 'commander';
import type { GpuManagerOptions } from '../device-plugin/index.js';
import { CGROUP_DRIVERS } from '../shared/cgroup/cgroup-names.js';
import { criSocketPath } from '../shared/cri/endpoint.js';
import { asUsage, flag, parseBoolean, parseFolder, parseNodeName, parseSeconds } from './flags.js';

const GROUP = 'Options of gpu-manager, with --compat gpu-manager:';
const DOCKERSHIM = /(^|\/)dockershim\.sock$/;
const LOGS = 'the log is JSON on standard output';

/** Flags with no counterpart, and why they need none. */
const NOTED: Readonly<Record<string, string>> = {
  '--driver <name>': 'only NVIDIA GPUs are served',
  '--extra-config <file>': "a container gets its GPUs' and the driver's device nodes, and no others",
  '--volume-config <file>': "the driver's libraries are found by its version; see --driver-root",
  '--virtual-manager-path <dir>': 'all state is kept under --state-dir',
  '--checkpoint-path <dir>': 'all state is kept under --state-dir',
  '--allocation-check-period <seconds>': 'a share is freed as soon as its pod ends',
  '--wait-timeout <duration>': 'the agent waits for as long as it takes, and /readyz says for what',
  '--logtostderr [boolean]': LOGS,
  '--alsologtostderr [boolean]': LOGS,
  '--stderrthreshold <level>': LOGS,
  '--vmodule <list>': LOGS,
  '--log-dir <dir>': LOGS,
  '--log-file <file>': LOGS,
  '--log-file-max-size <megabytes>': LOGS,
  '--add-dir-header [boolean]': LOGS,
  '--skip-headers [boolean]': LOGS,
  '--skip-log-headers [boolean]': LOGS,
  '--log-backtrace-at <place>': LOGS,
};

interface GpuManagerFlags {
  cgroupDriver?: string;
  compat?: string;
  queryAddr?: string;
  queryPort: number;
  shareMode: boolean;
  nodeLabels?: Record<string, string>;
  runtimeRequestTimeout?: number;
  hostnameOverride?: string;
  devicePluginPath?: string;
  containerRuntimeEndpoint?: string;
  samplePeriod?: number;
  v?: string;
}

export interface GpuManagerSettings {
  gpuManager?: GpuManagerOptions;
  criTimeoutMs?: number | undefined;
  /** One for each flag that was given and has no effect. */
  notes: string[];
}

export function addGpuManagerFlags(command: Command): void {
  const mapped = [
    flag('--query-addr <host>', 'serves /metric and /usage (default: all interfaces)'),
    flag('--query-port <port>', 'their port', parsePort).default(5678),
    flag('--share-mode [boolean]', 'if false, only whole GPUs are given', parseBoolean).default(true),
    flag('--node-labels <list>', 'labels for this node: key=value,…', parseLabels),
    flag('--runtime-request-timeout <duration>', 'of each call to the runtime (default: 5s)', parseDuration),
    flag('--hostname-override <name>', 'sets --node-name', (text) => text.trim() && parseNodeName(text)),
    flag('--device-plugin-path <dir>', 'sets --device-plugin-dir', parseFolder),
    flag('--container-runtime-endpoint <socket>', 'sets --cri-endpoint', criSocketPath),
    flag('--sample-period <seconds>', 'sets --sample-seconds', parseSeconds),
    new Option('-v, --v <level>', 'from 5 up, sets --log-level to debug').argParser(asUsage(parseVerbosity)),
  ];
  const noted = Object.keys(NOTED).map((spec) => new Option(spec).hideHelp());
  for (const option of [...mapped, ...noted]) command.addOption(option.helpGroup(GROUP));
  const shared = command.options.filter((option) => option.name() === 'cgroup-driver');
  // Its value is checked once it is known whether --compat is given.
  for (const option of shared) option.parseArg = undefined;
  for (const option of [...mapped, ...noted, ...shared]) {
    // gpu-manager takes underscores for dashes.
    const name = option.name();
    if (!name.includes('-')) continue;
    const alias = new Option(option.flags.replace(name, name.replaceAll('-', '_'))).hideHelp();
    alias.parseArg = option.parseArg;
    command.addOption(alias).on(`option:${alias.name()}`, () => {
      command.setOptionValueWithSource(
        option.attributeName(),
        command.getOptionValue(alias.attributeName()),
        'cli',
      );
    });
  }
}

/** Turns gpu-manager's flags into ours, where ours were not given. Call it before reading the command's options. */
export function applyGpuManagerFlags(command: Command): GpuManagerSettings {
  const flags = command.opts<GpuManagerFlags>();
  const given = command.options.filter(
    (option) =>
      option.helpGroupHeading === GROUP && command.getOptionValueSource(option.attributeName()) === 'cli',
  );
  const { cgroupDriver } = flags;
  const isUnknownDriver = cgroupDriver !== undefined && !CGROUP_DRIVERS.some((each) => each === cgroupDriver);
  if (!flags.compat) {
    if (isUnknownDriver) command.error(`error: --cgroup-driver takes ${CGROUP_DRIVERS.join(' or ')}`);
    if (given[0])
      command.error(`error: --${given[0].name()} is a flag of gpu-manager; add --compat gpu-manager`);
    return { notes: [] };
  }

  const notes = given.flatMap((option) => {
    const why = NOTED[option.flags];
    return why ? `--${option.name()} has no effect: ${why}` : [];
  });
  if (isUnknownDriver) {
    command.setOptionValue('cgroupDriver', undefined);
    notes.push('--cgroup-driver has no effect: it names no known driver, so the driver is discovered');
  }
  const map = (ours: string, value: string | number | undefined): void => {
    const source = command.getOptionValueSource(ours);
    if (value && (source === undefined || source === 'default')) command.setOptionValue(ours, value);
  };
  map('nodeName', flags.hostnameOverride);
  map('devicePluginDir', flags.devicePluginPath);
  map('sampleSeconds', flags.samplePeriod);
  map('logLevel', flags.v);
  if (DOCKERSHIM.test(flags.containerRuntimeEndpoint ?? '')) {
    notes.push(
      '--container-runtime-endpoint has no effect: dockershim is gone, so the runtime is discovered',
    );
  } else {
    map('criEndpoint', flags.containerRuntimeEndpoint);
  }
  const { queryAddr, queryPort: port, shareMode, nodeLabels } = flags;
  const query = queryAddr ? { host: queryAddr, port } : { port };
  return { gpuManager: { query, shareMode, nodeLabels }, criTimeoutMs: flags.runtimeRequestTimeout, notes };
}

function parsePort(text: string): number {
  if (!/^\d{1,5}$/.test(text) || Number(text) > 65535) throw new Error('write a port, up to 65535');
  return Number(text);
}

/** gpu-manager's own manifest runs at 4, so that must not mean debug. */
function parseVerbosity(text: string): string {
  if (!/^\d*$/.test(text)) throw new Error('write a whole number');
  return Number(text) >= 5 ? 'debug' : 'info';
}

/** Go's notation, in milliseconds. */
function parseDuration(text: string): number {
  const units: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
  const part = /(\d+(?:\.\d+)?)(ms|s|m|h)/g;
  const ms = [...text.matchAll(part)].reduce(
    (sum, [, size, unit = '']) => sum + Number(size) * (units[unit] ?? 0),
    0,
  );
  if (text.replace(part, '') !== '' || ms < 1 || ms > 86_400_000) {
    throw new Error('write a duration such as 500ms, 5s or 1m30s, up to 24h');
  }
  return ms;
}

function parseLabels(text: string): Record<string, string> {
  const word = String.raw`[a-z\d](?:[\w.-]{0,61}[a-z\d])?`;
  const label = new RegExp(String.raw`^((?:[a-z\d.-]{1,253}/)?${word})=(${word})?$`, 'i');
  const labels: Record<string, string> = {};
  for (const entry of text.split(/[\s,]+/).filter(Boolean)) {
    const [, key, value = ''] = label.exec(entry) ?? [];
    if (!key) throw new Error(`"${entry}" is not a label; write key=value, with commas between labels`);
    labels[key] = value;
  }
  return labels;
}

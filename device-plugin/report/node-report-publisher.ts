import { isDeepStrictEqual } from 'node:util';
import { Counter } from 'prom-client';
import type { Profile } from '../../shared/gpu/profile.js';
import { KubeApiError, type KubeClient, Watch, WorkQueue } from '../../shared/kube/index.js';
import { type Node, nodeSchema } from '../../shared/report/node.js';
import { type Amounts, NO_CRD, REPORTS_PATH } from '../../shared/report/node-report.js';
import { codeOf, messageOf, pause, type Service } from '../../shared/service/index.js';
import type { CpuAgent } from '../cpus/cpu-agent.js';
import { readNumaTopology } from '../cpus/topology.js';
import type { DeviceSnapshot, Devices } from '../devices/devices.js';
import type { MemoryTracker } from '../usage/memory-tracker.js';
import type { PodCache } from '../allocations/pod-cache.js';
import type { StatusCache } from '../allocations/status-cache.js';
import { type ReportInputs, buildReport } from './node-report.js';
import { ReportWriter, type StoredReport, storedReport } from './node-report-writer.js';

/** The pause after a write. What changes meanwhile goes into one more. */
const WRITE_GAP_MS = 500;
const BACKOFF = { initialMs: 250, maxMs: 30_000 };

export interface PublisherDependencies {
  client: KubeClient;
  nodeName: string;
  hostRoot: string;
  profile: Profile;
  devices: Devices;
  memory: MemoryTracker;
  statuses: StatusCache;
  pods: PodCache;
  cpus: Pick<CpuAgent, 'pins' | 'on'>;
}

/** Keeps this node's NodeReport true until `service` stops. Nothing else waits for it, or fails with it. */
export function publishNodeReport(service: Service, dependencies: PublisherDependencies): void {
  const { log, signal } = service;
  const { client, nodeName, hostRoot, profile, devices, memory, statuses, pods, cpus } = dependencies;
  const writer = new ReportWriter(client);
  const writes = new Counter({
    name: 'ration_gpu_node_report_writes_total',
    help: "Writes of this node's NodeReport.",
    labelNames: ['outcome'],
    registers: [service.registry],
  });

  let lastWarning: string | undefined;
  function warn(reason: string): void {
    if (reason !== lastWarning && !signal.aborted)
      log.warn({ reason }, 'cannot publish the NodeReport; GPUs are shared as usual');
    lastWarning = reason;
  }

  let topology: ReportInputs['topology'] | undefined;
  async function publish(): Promise<'done'> {
    const [node] = nodes.values();
    const gpus = gpusOf(devices.snapshot);
    if (!node || !gpus || reports.problem !== undefined) return 'done';
    topology ??= await readNumaTopology(hostRoot);
    const pins = cpus.pins;
    const report = buildReport({
      profile,
      topology,
      reserved: reservedOf(node),
      gpus: gpus.map((gpu) => ({ ...gpu, occupiedBytes: memory.occupiedOf(gpu.uuid) })),
      statuses: statuses.all,
      pins,
      pods: pods.cached(),
    });
    if (writer.isCurrent(node, report)) return 'done';
    try {
      await writer.write(node, report, signal);
      writes.inc({ outcome: 'written' });
      lastWarning = undefined;
    } catch (error) {
      writes.inc({ outcome: 'failed' });
      throw error;
    } finally {
      await pause(WRITE_GAP_MS, signal);
    }
    return 'done';
  }
  const queue = new WorkQueue<'report'>({
    work: publish,
    onError: (_, error) => warn(messageOf(error)),
    backoff: BACKOFF,
  });
  const refresh = (): void => queue.add('report');

  const own = { client, log, fieldSelector: `metadata.name=${nodeName}`, backoff: BACKOFF };
  const nodes = new Watch({
    ...own,
    path: '/api/v1/nodes',
    schema: nodeSchema,
    onChange: (_, current, previous) => {
      // CPUs and memory that are plugged in show as a change of the node's capacity.
      if (!isDeepStrictEqual(current?.capacity, previous?.capacity)) topology = undefined;
      refresh();
    },
  });
  function noteReport(): void {
    writer.observe(reports.values()[0]);
    refresh();
  }
  let watchingNode: Promise<void> | undefined;
  const reports: Watch<StoredReport> = new Watch({
    ...own,
    path: REPORTS_PATH,
    schema: storedReport,
    onChange: noteReport,
    onSync: () => {
      // A cluster without the CRD may not have granted this either.
      watchingNode ??= nodes.run(signal);
      // A report that was written and deleted between two lists is no change to the watch.
      noteReport();
    },
    onProblem: (error) => {
      // An API server that is merely away is reported by the watch of pods.
      if (codeOf(error) === 'not-found') warn(NO_CRD);
      else if (error instanceof KubeApiError && error.status === 403) warn(error.message);
    },
  });

  const watching = reports.run(signal);
  service.onStop(() => Promise.all([queue.stop(), watching, watchingNode]));
  statuses.on('update', refresh);
  devices.on('change', refresh);
  memory.on('change', refresh);
  cpus.on('change', refresh);
}

/** Undefined while the driver is first tried, so that a restart does not empty the report. */
function gpusOf({ gpus, remembered, driverMissing }: DeviceSnapshot): ReportInputs['gpus'] | undefined {
  if (!driverMissing) return gpus;
  const fault = 'the NVIDIA driver is not available';
  return (gpus ?? remembered).map((gpu) => ({
    numaNode: undefined,
    ...gpu,
    fault: gpu.fault ?? fault,
  }));
}

function reservedOf({ capacity, allocatable }: Node): Amounts {
  const less = (a: bigint, b: bigint): bigint => (a > b ? a - b : 0n);
  return { cpu: less(capacity.cpu, allocatable.cpu), memory: less(capacity.memory, allocatable.memory) };
}

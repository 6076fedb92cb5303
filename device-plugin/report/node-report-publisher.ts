import { isDeepStrictEqual } from 'node:util';
import { Counter } from 'prom-client';
import type { Rules } from '../../shared/gpu/request.js';
import { KubeApiError, type KubeClient, Watch, WorkQueue } from '../../shared/kube/index.js';
import { type Node, nodeSchema } from '../../shared/report/node.js';
import { type Amounts, NO_CRD, REPORTS_PATH } from '../../shared/report/node-report.js';
import { codeOf, messageOf, pause, type Service } from '../../shared/service/index.js';
import type { CpuView } from '../cpus/cpu-view.js';
import { readNumaTopology } from '../cpus/topology.js';
import type { Driver } from '../devices/driver.js';
import type { GpuHealth } from '../devices/gpu-health.js';
import type { MemoryTracker } from '../usage/memory-tracker.js';
import type { PodDirectory } from '../allocations/pod-cache.js';
import type { ShareBook } from '../allocations/status-cache.js';
import { type Books, buildReport } from './node-report.js';
import { ReportWriter, type StoredReport, storedReport } from './node-report-writer.js';

/** The rest after a write. What changes meanwhile goes into one more. */
const WRITE_GAP_MS = 500;
const BACKOFF = { initialMs: 250, maxMs: 30_000 };

export interface PublisherParts {
  client: KubeClient;
  nodeName: string;
  hostRoot: string;
  rules: Rules;
  driver: Driver;
  health: GpuHealth;
  memory: MemoryTracker;
  shares: ShareBook;
  pods: PodDirectory;
  cpus: CpuView;
}

/** Keeps this node's NodeReport true until `service` stops. Nothing else waits for it, or fails with it. */
export function publishNodeReport(service: Service, parts: PublisherParts): void {
  const { log, signal } = service;
  const { client, nodeName, hostRoot, rules, driver, health, memory, shares, pods, cpus } = parts;
  const writer = new ReportWriter(client);
  const writes = new Counter({
    name: 'ration_gpu_node_report_writes_total',
    help: "Writes of this node's NodeReport.",
    labelNames: ['outcome'],
    registers: [service.registry],
  });

  let said: string | undefined;
  function complain(reason: string): void {
    if (reason !== said && !signal.aborted)
      log.warn({ reason }, 'cannot publish the NodeReport; GPUs are shared as usual');
    said = reason;
  }

  let topology: Books['topology'] | undefined;
  async function publish(): Promise<'done'> {
    const [node] = nodes.values();
    const gpus = gpusOf(parts);
    if (!node || !gpus || reports.problem !== undefined) return 'done';
    topology ??= await readNumaTopology(hostRoot);
    const pins = cpus.pins;
    const report = buildReport({
      rules,
      topology,
      reserved: reservedOf(node),
      gpus: gpus.map((gpu) => ({ ...gpu, occupiedBytes: memory.occupiedOf(gpu.uuid) })),
      shares: shares.all,
      pins,
      pods: pods.cached(),
    });
    if (writer.isCurrent(node, report)) return 'done';
    try {
      await writer.write(node, report, signal);
      writes.inc({ outcome: 'written' });
      said = undefined;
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
    onError: (_, error) => complain(messageOf(error)),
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
      if (codeOf(error) === 'not-found') complain(NO_CRD);
      else if (error instanceof KubeApiError && error.status === 403) complain(error.message);
    },
  });

  const watching = reports.run(signal);
  service.onStop(() => Promise.all([queue.stop(), watching, watchingNode]));
  shares.onUpdate(refresh);
  health.onChange(refresh);
  memory.onChange(refresh);
  driver.onChange(refresh);
  cpus.onChange(refresh);
}

/** Undefined while the driver is first tried, so that a restart does not empty the report. */
function gpusOf({ driver, health }: PublisherParts): Books['gpus'] | undefined {
  if (!driver.missing) return health.gpus;
  const fault = 'the NVIDIA driver is not available';
  return (health.gpus ?? health.remembered).map((gpu) => ({
    numaNode: undefined,
    ...gpu,
    fault: gpu.fault ?? fault,
  }));
}

function reservedOf({ capacity, allocatable }: Node): Amounts {
  const less = (a: bigint, b: bigint): bigint => (a > b ? a - b : 0n);
  return { cpu: less(capacity.cpu, allocatable.cpu), memory: less(capacity.memory, allocatable.memory) };
}

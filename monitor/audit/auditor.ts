import { setImmediate } from 'node:timers/promises';
import { type EventRecorder, type KubeEvent, WorkQueue } from '../../shared/kube/index.js';
import type { Logger } from '../../shared/service/index.js';
import type { Cluster } from '../cluster/cluster.js';
import { type Anomaly, type AnomalyReason, findAnomalies, keyOf } from './checks.js';

interface AuditorOptions {
  cluster: Cluster;
  events: Pick<EventRecorder, 'record'>;
  /** How long an anomaly must last before it is raised. */
  recheckMs: number;
  log: Logger;
}

interface TrackedAnomaly {
  readonly anomaly: Anomaly;
  readonly since: number;
  readonly raised: boolean;
}

/** Kept only for a node that has, or has had, an anomaly. */
interface NodeAudit {
  /** By `keyOf`. */
  readonly anomalies: ReadonlyMap<string, TrackedAnomaly>;
  /** How many are raised, by reason. A reason that is mended stays, at zero. */
  readonly counts: ReadonlyMap<AnomalyReason, number>;
  readonly hasReport: boolean;
  readonly timer: NodeJS.Timeout | undefined;
}

/** Checks a node whenever it changes, and raises the anomalies that last. */
export class Auditor {
  readonly #options: AuditorOptions;
  readonly #audits = new Map<string, NodeAudit>();
  readonly #queue: WorkQueue<string>;

  /** Runs until `signal` aborts. */
  constructor(options: AuditorOptions, signal: AbortSignal) {
    this.#options = options;
    const { cluster, log } = options;
    this.#queue = new WorkQueue({
      work: async (name) => {
        // Yield between nodes, so that the extender can answer the scheduler.
        await setImmediate();
        // A node that is skipped here is queued again on `synced`.
        if (!signal.aborted && cluster.current) this.#audit(name);
        return 'done';
      },
      onError: (node, err) => log.error({ err, node }, 'cannot audit a node'),
    });
    const enqueue = (name: string): void => this.#queue.add(name);
    const enqueueAll = (): void => {
      for (const name of [...this.#audits.keys(), ...cluster.nodeInfos().map(({ name }) => name)])
        enqueue(name);
    };
    cluster.on('node', enqueue).on('synced', enqueueAll);
    signal.addEventListener('abort', () => {
      cluster.off('node', enqueue).off('synced', enqueueAll);
      void this.#queue.stop();
      for (const { timer } of this.#audits.values()) clearTimeout(timer);
      this.#audits.clear();
    });
    enqueueAll();
  }

  counts(): { node: string; reason: AnomalyReason; count: number }[] {
    return [...this.#audits].flatMap(([node, { counts }]) =>
      [...counts].map(([reason, count]) => ({ node, reason, count })),
    );
  }

  #audit(name: string): void {
    const { cluster, recheckMs } = this.#options;
    const info = cluster.nodeInfo(name);
    const before = this.#audits.get(name);
    clearTimeout(before?.timer);
    const now = performance.now();
    // A report that cannot be read does not show that anything is mended.
    const unverifiable = (
      info?.node && info.reportError !== undefined ? [...(before?.anomalies.values() ?? [])] : []
    )
      .filter(({ anomaly, raised }) => raised && anomaly.reason !== 'ReportMalformed')
      .map(({ anomaly }) => anomaly);
    const found = [...(info ? findAnomalies(info) : []), ...unverifiable].map((anomaly) => {
      const { since = now, raised: known = false } = before?.anomalies.get(keyOf(anomaly)) ?? {};
      return { anomaly, since, known, raised: now - since >= recheckMs };
    });

    const counts = new Map<AnomalyReason, number>();
    for (const { anomaly } of found.filter(({ raised }) => raised))
      counts.set(anomaly.reason, (counts.get(anomaly.reason) ?? 0) + 1);
    this.#raise(
      name,
      found.filter(({ raised, known }) => raised && !known).map(({ anomaly }) => anomaly),
    );

    const hasReport = (info?.report ?? info?.reportError) !== undefined;
    for (const [reason, count] of before?.counts ?? []) {
      if (counts.has(reason) || !info?.node) continue;
      if (count > 0)
        this.#recordEvent(name, { type: 'Normal', reason: 'AnomalyMended', message: `${reason} is mended` });
      // A series at zero is dropped when the Node or its report is deleted.
      if (hasReport || !before?.hasReport) counts.set(reason, 0);
    }

    if (found.length === 0 && counts.size === 0) return void this.#audits.delete(name);
    const due = found.reduce(
      (first, { since, raised }) => (raised ? first : Math.min(first, since + recheckMs)),
      Infinity,
    );
    this.#audits.set(name, {
      anomalies: new Map(found.map((each) => [keyOf(each.anomaly), each])),
      counts,
      hasReport,
      timer: due < Infinity ? setTimeout(() => this.#queue.add(name), Math.ceil(due - now)) : undefined,
    });
  }

  /** One Event for each reason, however many pods it affects. */
  #raise(name: string, anomalies: readonly Anomaly[]): void {
    for (const reason of new Set(anomalies.map((anomaly) => anomaly.reason))) {
      const messages = anomalies
        .filter((anomaly) => anomaly.reason === reason)
        .map(({ message, eventMessage }) => eventMessage ?? message);
      this.#recordEvent(name, { type: 'Warning', reason, message: messages.join('; ') });
    }
  }

  // kubelet gives a node's name for its UID in Events, and `kubectl describe` looks for that.
  #recordEvent(name: string, event: KubeEvent): void {
    this.#options.events.record({ kind: 'Node', namespace: '', name, uid: name }, event);
  }
}

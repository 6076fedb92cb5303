import { setImmediate } from 'node:timers/promises';
import { type EventRecorder, type KubeEvent, WorkQueue } from '../../shared/kube/index.js';
import type { Logger } from '../../shared/service/index.js';
import type { Cluster } from '../cluster/cluster.js';
import { type Anomaly, type AnomalyReason, findAnomalies, keyOf } from './checks.js';

export interface AuditorOptions {
  cluster: Cluster;
  events: Pick<EventRecorder, 'record'>;
  /** How long an anomaly must last. */
  recheckMs: number;
  log: Logger;
}

interface Suspect {
  readonly anomaly: Anomaly;
  readonly since: number;
  readonly raised: boolean;
}

/** Kept only for a node that has, or has had, an anomaly. */
interface Case {
  /** By key. */
  readonly suspects: ReadonlyMap<string, Suspect>;
  /** Of lasting anomalies. A reason that is mended stays, at zero. */
  readonly counts: ReadonlyMap<AnomalyReason, number>;
  readonly hasReport: boolean;
  readonly timer: NodeJS.Timeout | undefined;
}

/** Checks a node whenever it changes, and raises the anomalies that last. */
export class Auditor {
  readonly #options: AuditorOptions;
  readonly #cases = new Map<string, Case>();
  readonly #queue: WorkQueue<string>;

  /** Runs until `signal` aborts. */
  constructor(options: AuditorOptions, signal: AbortSignal) {
    this.#options = options;
    const { cluster, log } = options;
    this.#queue = new WorkQueue({
      work: async (name) => {
        // The scheduler's requests get a turn between nodes.
        await setImmediate();
        // What waits for the API server is queued again by `synced`.
        if (!signal.aborted && cluster.current) this.#audit(name);
        return 'done';
      },
      onError: (node, err) => log.error({ err, node }, 'cannot audit a node'),
    });
    const auditAll = (): void => {
      for (const name of [...this.#cases.keys(), ...cluster.books().map((book) => book.name)])
        this.#queue.add(name);
    };
    cluster.observe({ node: (name) => this.#queue.add(name), synced: auditAll }, signal);
    signal.addEventListener('abort', () => {
      void this.#queue.stop();
      for (const { timer } of this.#cases.values()) clearTimeout(timer);
      this.#cases.clear();
    });
    auditAll();
  }

  counts(): { node: string; reason: AnomalyReason; count: number }[] {
    return [...this.#cases].flatMap(([node, { counts }]) =>
      [...counts].map(([reason, count]) => ({ node, reason, count })),
    );
  }

  #audit(name: string): void {
    const { cluster, recheckMs } = this.#options;
    const book = cluster.book(name);
    const before = this.#cases.get(name);
    clearTimeout(before?.timer);
    const now = performance.now();
    // A report that cannot be read does not show that anything is mended.
    const unseen = (book?.node && book.flaw !== undefined ? [...(before?.suspects.values() ?? [])] : [])
      .filter(({ anomaly, raised }) => raised && anomaly.reason !== 'ReportMalformed')
      .map(({ anomaly }) => anomaly);
    const found = [...(book ? findAnomalies(book) : []), ...unseen].map((anomaly) => {
      const { since = now, raised: known = false } = before?.suspects.get(keyOf(anomaly)) ?? {};
      return { anomaly, since, known, raised: now - since >= recheckMs };
    });

    const counts = new Map<AnomalyReason, number>();
    for (const { anomaly } of found.filter(({ raised }) => raised))
      counts.set(anomaly.reason, (counts.get(anomaly.reason) ?? 0) + 1);
    this.#raise(
      name,
      found.filter(({ raised, known }) => raised && !known).map(({ anomaly }) => anomaly),
    );

    const hasReport = (book?.report ?? book?.flaw) !== undefined;
    for (const [reason, count] of before?.counts ?? []) {
      if (counts.has(reason) || !book?.node) continue;
      if (count > 0)
        this.#tell(name, { type: 'Normal', reason: 'AnomalyMended', message: `${reason} is mended` });
      // The zeros go with the node, or with its report.
      if (hasReport || !before?.hasReport) counts.set(reason, 0);
    }

    if (found.length === 0 && counts.size === 0) return void this.#cases.delete(name);
    const due = found.reduce(
      (first, { since, raised }) => (raised ? first : Math.min(first, since + recheckMs)),
      Infinity,
    );
    this.#cases.set(name, {
      suspects: new Map(found.map((suspect) => [keyOf(suspect.anomaly), suspect])),
      counts,
      hasReport,
      timer: due < Infinity ? setTimeout(() => this.#queue.add(name), Math.ceil(due - now)) : undefined,
    });
  }

  /** One Event for each reason, however many pods it strikes. */
  #raise(name: string, anomalies: readonly Anomaly[]): void {
    for (const reason of new Set(anomalies.map((anomaly) => anomaly.reason))) {
      const messages = anomalies
        .filter((anomaly) => anomaly.reason === reason)
        .map(({ message, eventMessage }) => eventMessage ?? message);
      this.#tell(name, { type: 'Warning', reason, message: messages.join('; ') });
    }
  }

  // kubelet gives a node's name for its UID in Events, and `kubectl describe` looks for that.
  #tell(name: string, event: KubeEvent): void {
    this.#options.events.record({ kind: 'Node', namespace: '', name, uid: name }, event);
  }
}

/** A rate that several consumers may not exceed together. A consumer can be in several budgets. */
export interface Budget<C> {
  limit: bigint;
  consumers: readonly C[];
}

export interface Demand {
  /** The rate that it would use, if it were not throttled. */
  rate: bigint | 'unbounded';
  /** Whether it has done IO lately. Bursts need more than their average, so what nobody asks for goes to these. */
  active: boolean;
}

/** What idle consumers keep of a budget between them, so that their first IO shows before they are given more. */
const RESERVE_PERCENT = 4n;

/**
 * Max-min fair shares, whose sum is within every budget. Each consumer gets its demand and a small reserve, or else
 * an equal part. The active ones then get the rest.
 */
export function divide<C>(budgets: readonly Budget<C>[], demandOf: (consumer: C) => Demand): Map<C, bigint> {
  const reserves = new Map<C, bigint>();
  for (const { limit, consumers } of budgets) {
    const reserve = (limit * RESERVE_PERCENT) / 100n / BigInt(Math.max(1, consumers.length - 1));
    for (const consumer of consumers) reserves.set(consumer, least(reserve, reserves.get(consumer)));
  }
  const shares = new Map([...reserves.keys()].map((consumer) => [consumer, 0n]));
  fill(budgets, shares, (consumer) => {
    const { rate } = demandOf(consumer);
    return rate === 'unbounded' ? undefined : rate + (reserves.get(consumer) ?? 0n);
  });
  fill(budgets, shares, (consumer) => (demandOf(consumer).active ? undefined : 0n));
  return shares;
}

export function least(value: bigint, other: bigint | undefined): bigint {
  return other !== undefined && other < value ? other : value;
}

/** Raises the lowest shares together, as water fills a vessel, until each has reached its goal or fills a budget. */
function fill<C>(
  budgets: readonly Budget<C>[],
  shares: Map<C, bigint>,
  goalOf: (consumer: C) => bigint | undefined,
): void {
  const rising = new Map([...shares.keys()].map((consumer) => [consumer, goalOf(consumer)]));
  const shareAt = (level: bigint, consumer: C): bigint => {
    const share = shares.get(consumer) ?? 0n;
    const raised = rising.has(consumer) ? least(level, rising.get(consumer)) : 0n;
    return raised > share ? raised : share;
  };
  /** The highest level, up to its limit, that a budget has room for. */
  const levelOf = ({ limit, consumers }: Budget<C>): bigint => {
    let [fits, overflows] = [0n, limit + 1n];
    while (overflows - fits > 1n) {
      const level = (fits + overflows) / 2n;
      if (consumers.reduce((sum, consumer) => sum + shareAt(level, consumer), 0n) <= limit) fits = level;
      else overflows = level;
    }
    return fits;
  };

  const levels = new Map(budgets.map((budget) => [budget, levelOf(budget)]));
  while (levels.size > 0) {
    const level = [...levels.values()].reduce(least);
    const full = [...levels.keys()].filter((budget) => levels.get(budget) === level);
    const stopped = new Set(full.flatMap(({ consumers }) => consumers).filter((each) => rising.has(each)));
    for (const consumer of stopped) {
      shares.set(consumer, shareAt(level, consumer));
      rising.delete(consumer);
    }
    // What these could not take is left for the others in their budgets.
    for (const budget of levels.keys()) {
      if (!budget.consumers.some((consumer) => rising.has(consumer))) levels.delete(budget);
      else if (budget.consumers.some((consumer) => stopped.has(consumer)))
        levels.set(budget, levelOf(budget));
    }
  }
}

/**
 * The work that some searches for GPUs may do between them. A step is one container or GPU that a search looks at.
 * Fitting a pod's containers is bin packing, so a tenant can write a pod that no search would finish.
 */
export class SearchBudget {
  #left: number;

  constructor(steps: number) {
    this.#left = steps;
  }

  get isSpent(): boolean {
    return this.#left <= 0;
  }

  spend(steps: number): void {
    this.#left -= steps;
  }
}

/** Gives each namespace a budget of `steps`, so that a pod that is hard to place costs no other tenant its search. */
export function budgetsByNamespace(steps: number): (namespace: string) => SearchBudget {
  const budgets = new Map<string, SearchBudget>();
  return (namespace) => {
    const budget = budgets.get(namespace) ?? new SearchBudget(steps);
    budgets.set(namespace, budget);
    return budget;
  };
}

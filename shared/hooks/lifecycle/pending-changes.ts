import { isDeepStrictEqual } from 'node:util';
import { RationError } from '../../service/ration-error.js';
import { type ContainerChange, joinParts, partsOf } from './change.js';

type Parts = Map<string, { controllers: string[]; part: ContainerChange }>;

interface Taken {
  change: ContainerChange;
  /** For a send that failed. What was recorded since then wins. */
  putBack: () => void;
}

/** What controllers have recorded and the runtime has not been sent, by container. */
export class PendingChanges {
  readonly #byContainer = new Map<string, Parts>();

  ids(): string[] {
    return [...this.#byContainer.keys()];
  }

  has(id: string): boolean {
    return this.#byContainer.has(id);
  }

  /** A controller may agree with another's part, or revise one that is its alone. A conflict records nothing. */
  add(controller: string, id: string, change: ContainerChange): void {
    const parts: Parts = new Map(this.#byContainer.get(id));
    for (const [name, part] of partsOf(change)) {
      const earlier = parts.get(name);
      const others = earlier?.controllers.filter((each) => each !== controller) ?? [];
      const [other] = others;
      if (other !== undefined && !isDeepStrictEqual(earlier?.part, part))
        throw new RationError('ambiguous', `controllers "${other}" and "${controller}" both set ${name}`);
      parts.set(name, { controllers: [...others, controller], part });
    }
    if (parts.size > 0) this.#byContainer.set(id, parts);
  }

  /** Gives all that is pending for a container, merged, and clears it. */
  take(id: string): Taken | undefined {
    const parts = this.#byContainer.get(id);
    if (!parts) return undefined;
    this.#byContainer.delete(id);
    return {
      change: joinParts([...parts.values()].map(({ part }) => part)),
      putBack: () => this.#byContainer.set(id, new Map([...parts, ...(this.#byContainer.get(id) ?? [])])),
    };
  }
}

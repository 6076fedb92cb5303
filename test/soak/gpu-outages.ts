import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { observeNode } from './observe.ts';

const CORDON = 'kube-ration.io/gpu-cordon';
/** What happens to the GPU in one round after another. */
export const OUTAGES = ['failed', 'cordoned', ...Array(6).fill(undefined)];

/** Takes the node's last GPU out of service for a round. The bystander and the hostile tenant have the first. */
export class GpuOutages {
  /** `{ kind, uuid, had }`, where `had` are the UIDs of the pods that were on it when the agent showed the outage. */
  current;
  #options;
  #gpu;

  constructor(options) {
    this.#options = options;
    const { gpus } = options.driver;
    this.#gpu = { index: gpus.length - 1, uuid: gpus.at(-1).uuid };
  }

  async begin(kind) {
    const { driver, tenants, stateDir } = this.#options;
    const { index, uuid } = this.#gpu;
    if (kind === 'failed') {
      driver.raiseXid(index, 79);
      driver.setFault(`lost ${index}`);
    } else await this.#cordon(String(index));
    await this.#shows(false);
    const { placements } = observeNode(stateDir);
    const had = placements.filter((pod) => isOn(pod, uuid)).map(({ uid }) => uid);
    this.current = { kind, uuid, had };
    if (kind === 'failed') tenants.exitAll(had);
  }

  /** A cordoned GPU is emptied with `remove`, which takes UIDs, until the agent lets go of it. That ends its back-off too. */
  async end(remove) {
    const { driver, status, patience } = this.#options;
    const { kind, uuid, had } = this.current;
    if (kind === 'cordoned') {
      await remove(had);
      await eventually(async () => {
        const { cordon } = (await status()).gpus.find((gpu) => gpu.uuid === uuid);
        assert.ok(cordon.released, 'the agent has not let go of the empty GPU');
      }, patience);
    }
    this.current = undefined;
    if (kind === 'failed') driver.setFault();
    else await this.#cordon(null);
    await this.#shows(true);
  }

  /** Leaves the lab's node as it was. */
  async tearDown() {
    if (this.current?.kind === 'cordoned') await this.#cordon(null);
  }

  #cordon(value) {
    const { lab } = this.#options;
    return lab.annotate(
      { apiVersion: 'v1', kind: 'Node', metadata: { name: lab.nodeName } },
      { [CORDON]: value },
    );
  }

  #shows(inService) {
    const { status, patience } = this.#options;
    return eventually(async () => {
      const { healthy, restriction } = (await status()).gpus.find(({ uuid }) => uuid === this.#gpu.uuid);
      assert.equal(
        healthy && !restriction,
        inService,
        `the GPU is not ${inService ? 'back in' : 'out of'} service`,
      );
    }, patience);
  }
}

export function isOn({ containers }, uuid) {
  return containers.some(({ gpus }) => gpus.some((grant) => grant.uuid === uuid));
}

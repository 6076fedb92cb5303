import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { cc } from '../cc.ts';
import { randomOf } from './random.ts';
import { Tenants } from './tenants.ts';
import { inBackground, plainWish, WRITE_BPS } from './workload.ts';

const MISSING_CLAIMS = 5000;
/** One variable can have 128 KiB, and a ConfigMap 1 MiB. Five containers then have over 4 MiB between them. */
const ENVIRONMENT = Object.fromEntries(
  Array.from({ length: 9 }, (_, index) => [`V${index}`, 'x'.repeat(100_000)]),
);
const IO_LIMIT = { key: WRITE_BPS, text: '5Mi', value: 5 * 2 ** 20 };

/** What each kind of hostile pod asks for. Those with a share are on `gpu`. */
const KINDS = {
  claims: () => ({
    edits: [IO_LIMIT],
    wish: plainWish({
      alter({ spec }) {
        for (let index = 0; index < MISSING_CLAIMS; index++)
          spec.volumes.push({ name: `v${index}`, persistentVolumeClaim: { claimName: `missing-${index}` } });
      },
    }),
  }),
  environment: () => ({
    edits: [],
    wish: plainWish({
      alter({ spec }) {
        const main = { ...spec.containers[0], envFrom: [{ configMapRef: { name: 'environment' } }] };
        spec.containers = [
          main,
          ...[1, 2, 3, 4].map((index) => ({ ...main, name: `main-${index}`, env: [] })),
        ];
      },
    }),
  }),
  locks: (gpu) => ({
    edits: [],
    wish: plainWish({
      core: 1,
      memory: 3,
      gpu,
      script: () => inBackground('/mnt/soak/locker /etc/kube-ration'),
    }),
  }),
  usage: (gpu) => ({
    edits: [],
    wish: plainWish({
      ...{ core: 1, memory: 3, gpu },
      script: () =>
        inBackground(
          'while :; do dd if=/dev/zero of=/etc/kube-ration/ledger bs=1M count=300 conv=notrunc 2>/dev/null; sleep 1; done',
        ),
    }),
  }),
};

/** A namespace whose pods try to break the agents for the others. It has one pod of each kind. */
export class HostileTenant {
  /** The kinds of which no pod has run yet. */
  neverRan = new Set(Object.keys(KINDS));
  #pods = new Map();

  /** `options` are those of `Tenants`. */
  static async arrive(gpu, options) {
    const { lab, folder } = options;
    const namespace = await lab.namespace();
    const metadata = { name: 'environment', namespace: namespace.name };
    await lab.create({ apiVersion: 'v1', kind: 'ConfigMap', metadata, data: ENVIRONMENT });
    await cc(join(folder, 'locker'), [new URL('locker.c', import.meta.url), '-static']);
    const tenants = new Tenants({ ...options, namespace, prefix: 'hostile' });
    return Object.assign(new HostileTenant(), { gpu, namespace, tenants });
  }

  /** Replaces the pod of one kind, by `turn`, and any pod that has ended. */
  async renew(turn) {
    const kinds = Object.keys(KINDS);
    await Promise.all(
      kinds.map(async (kind) => {
        const old = this.#pods.get(kind);
        if (old && kind !== kinds[turn % kinds.length] && !(await this.tenants.hasEnded(old))) return;
        if (old) await this.tenants.remove(old);
        const pod = await this.tenants.launch(randomOf(kind), KINDS[kind](this.gpu));
        this.#pods.set(kind, pod);
        if (pod.outcome === 'ran') this.neverRan.delete(kind);
      }),
    );
  }

  /** Until `goesOn` says no more, pods that kubelet has ended come back. */
  async stay(turn, goesOn) {
    for (let next = turn; goesOn(); next = NaN) {
      await this.renew(next);
      await sleep(500);
    }
  }
}

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { CriClient } from '../../../shared/cri/index.ts';
import { Hooks } from '../../../shared/hooks/index.ts';
import { createLogger } from '../../../shared/service/index.ts';
import { eventually } from '../../eventually.ts';
import { NriRuntime } from '../../fakes/nri-runtime.ts';
import { Runtime } from '../../fakes/runtime.ts';

export const POD = {
  metadata: { uid: 'uid-1', name: 'web', namespace: 'shop', annotations: { tier: 'gold' } },
};

/** A controller that notes each call in `calls`, as `HOOK CONTAINER`. */
export function witness(calls, name = 'witness') {
  const hooks = ['preCreate', 'preStart', 'postStart', 'postUpdate', 'postStop'].map((hook) => [
    hook,
    (container) => void calls.push(`${hook} ${container.name}`),
  ]);
  const synchronize = (all) => void calls.push(`synchronize ${all.map((each) => each.name).join()}`);
  return { name, synchronize, ...Object.fromEntries(hooks) };
}

/** `Hooks` beside a fake runtime, whose NRI is on unless `nri` is false. */
export async function hookedNode(scratch, { nri: isOn = true } = {}) {
  const dir = scratch.dir();
  const runtime = await Runtime.listen(join(dir, 'cri.sock'));
  const nri = new NriRuntime(join(dir, 'nri.sock'), runtime);
  if (isOn) await nri.start();
  const cri = new CriClient({ endpoint: runtime.endpoint });
  const log = createLogger('test', 'silent');
  const hooks = new Hooks({ name: 'test', nriSocket: nri.socketPath, cri, log, pollMs: 20 });
  const abort = new AbortController();
  let running;
  scratch.defer(async () => {
    abort.abort();
    await running;
    cri.close();
    runtime.stop();
    if (isOn || nri.socket) nri.stop();
  });
  return {
    ...{ runtime, nri, hooks },
    /** Gives each controller's `Changes`, once the hooks are ready. */
    async run(...controllers) {
      const changes = controllers.map((each) => hooks.register(each));
      running = hooks.run(abort.signal);
      await eventually(() => assert.equal(hooks.problem, undefined));
      if (isOn && !nri.refusal) await eventually(() => assert.ok(nri.plugin));
      return changes;
    },
    /** The updates that came by CRI, as `NAME CPUS`. */
    sent: () =>
      runtime.updates.map(
        ({ containerId, linux }) => `${runtime.containers.get(containerId)?.name} ${linux.cpusetCpus}`,
      ),
  };
}

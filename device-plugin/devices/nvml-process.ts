// The program that `NvmlClient` starts. It loads the library named by its argument, and ends when its parent
// closes the channel. No NVML call runs on its main thread, so an Xid gets through while another call hangs.
import { Deadlines, STUCK_REASON } from './nvml-deadlines.js';
import { readInventory } from './nvml-inventory.js';
import { NvmlLibrary } from './nvml-library.js';
import { ensureMemoryLimit } from './nvml-memory-limit.js';
import type { NvmlCall, NvmlMessage, NvmlRequest } from './nvml-messages.js';
import { NvmlSampler } from './nvml-sample.js';
import { watchXids } from './nvml-xids.js';

function serve(library: string): void {
  let loading: Promise<{ nvml: NvmlLibrary; sampler: NvmlSampler }> | undefined;
  const slots = new Deadlines<number>();
  const limits = new Deadlines<string>();
  const send = (message: NvmlMessage): void => {
    if (process.connected) process.send?.(message);
  };

  async function answer(request: NvmlRequest): Promise<unknown> {
    const attachLazily = request.call === 'inventory' && request.released !== undefined;
    loading ??= NvmlLibrary.load(library, { attachLazily }).then((nvml) => ({
      nvml,
      sampler: new NvmlSampler(nvml),
    }));
    const { nvml, sampler } = await loading;
    switch (request.call) {
      case 'inventory':
        return readInventory(nvml, slots, request.perGpuTimeoutMs, request.released);
      case 'watch':
        return watchXids(nvml, request.uuids, send);
      case 'sample':
        return Promise.all(
          request.uuids.map((uuid) => sampler.sample(uuid, request.perGpuTimeoutMs, request.busySinceMs)),
        );
      case 'limit': {
        const { limit, perGpuTimeoutMs } = request;
        const result = await limits.within(limit.uuid, perGpuTimeoutMs, () => ensureMemoryLimit(nvml, limit));
        return result ?? { error: `${limit.uuid}: ${STUCK_REASON}`, cause: 'stuck' };
      }
    }
  }

  process.on('message', ({ id, request }: NvmlCall) => {
    answer(request).then(
      (value) => send({ id, value }),
      (error: unknown) => send({ id, error: error instanceof Error ? error.message : String(error) }),
    );
  });
}

// Ctrl-C signals the whole process group, and the parent decides when this process ends.
process.on('SIGINT', () => undefined);
// An ordinary exit would wait for the threads that are inside NVML.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
serve(process.argv[2] ?? '');

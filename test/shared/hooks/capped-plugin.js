// A plugin in a process of its own, as an agent runs it. It marks each container that it is asked about, and answers
// each message of its parent with what it knows.
import { CriClient } from '../../../dist/shared/cri/index.js';
import { Hooks } from '../../../dist/shared/hooks/index.js';
import { createLogger } from '../../../dist/shared/service/logger.js';

const [nriSocket, endpoint] = process.argv.slice(2);
const cri = new CriClient({ endpoint, timeoutMs: 60_000 });
const hooks = new Hooks({ name: 'capped', nriSocket, cri, log: createLogger('capped', 'silent') });
hooks.register({
  name: 'marker',
  preCreate: ({ id, pod }, { changes }) => changes.record(id, { env: { POD: pod.name } }),
});
process.on('message', async (question) => {
  const listed = question === 'list' ? (await cri.listPods()).map(({ name }) => name) : undefined;
  const peakMib = process.resourceUsage().maxRSS / 1024;
  process.send({ ...hooks.status(), containers: hooks.containers().length, listed, peakMib });
});
await hooks.run(new AbortController().signal);

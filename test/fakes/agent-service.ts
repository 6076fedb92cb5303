import { pino } from 'pino';
import { askAgents, Service } from '../../shared/service/index.ts';

/** A logger that keeps its entries in `lines`. */
export function recordingLog() {
  const lines = [];
  return Object.assign(pino({ level: 'debug' }, { write: (line) => lines.push(JSON.parse(line)) }), {
    lines,
  });
}

/** A `Service` on a free loopback port, with `get(path)` for its HTTP routes and `report()` for its status. */
export async function agentService(agent, stateDir, instance = agent) {
  const listen = { host: '127.0.0.1', port: 0 };
  const service = await Service.listen({ agent, instance, stateDir, listen, log: recordingLog() });
  return Object.assign(service, {
    async get(path) {
      const response = await fetch(`http://127.0.0.1:${service.port}${path}`);
      return { status: response.status, body: await response.text() };
    },
    report: async () => (await askAgents(stateDir)).agents.find((each) => each.instance === instance),
  });
}

import { podObject } from '../objects.ts';

/** A pod that the API server does not hold. */
export const wanting = (limits, annotations) => podObject('new', limits, { metadata: { annotations } });

/** Starts the extender of a simulated cluster, and calls it as kube-scheduler does. */
export function schedulerCalls(cluster) {
  const start = (more) =>
    cluster.start({
      extender: { listen: { host: '127.0.0.1', port: 0 }, bind: false, waitMs: 20_000, ...more },
    });
  const send = (verb, body, method = 'POST') =>
    fetch(`http://127.0.0.1:${cluster.port}/${verb}`, { method, body });
  const ask = async (verb, args) => (await send(verb, JSON.stringify(args))).json();
  const filter = (Pod, ...NodeNames) => ask('filter', { Pod, Nodes: null, NodeNames });
  const passing = async (...args) => (await filter(...args)).NodeNames;
  return { start, send, ask, filter, passing };
}

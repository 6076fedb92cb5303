// One agent on a made-up node, in a process of its own: `scale-agent.ts gpu|blkio OPTIONS-AS-JSON`.
import { startBlkioAgent } from '../../blkio-sidecar/agent.ts';
import { startGpuAgent } from '../../device-plugin/agent.ts';
import { createLogger, Service } from '../../shared/service/index.ts';
import { CgroupKernel } from '../fakes/cgroup-kernel.ts';

const [agent, json] = process.argv.slice(2);
const options = JSON.parse(json);
const listen = { host: '127.0.0.1', port: 0 };
const service = await Service.listen({
  agent,
  stateDir: options.stateDir,
  listen,
  log: createLogger(agent, 'error'),
});
const blkio = { drivers: [], floors: { bps: 0n, iops: 0n }, cgroupFs: new CgroupKernel() };

const heapMib = () => (globalThis.gc(), process.memoryUsage().heapUsed / 2 ** 20);
process.on('disconnect', () => service.stop().then(() => process.exit()));
process.on('message', () => process.send(heapMib()));
process.send(heapMib());
await service.launch(() =>
  agent === 'gpu' ? startGpuAgent(service, options) : startBlkioAgent(service, { ...options, ...blkio }),
);

// The demo's part inside the lab.
import { askAgents } from '../../shared/service/index.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { Lab } from '../lab/lab.ts';
import { progress } from '../lab/progress.ts';
import { chooseGpu, cudaWorkload } from './gpu-setup.ts';
import { startNeighbours, tameNeighbour, TOLERANCE } from './neighbour.ts';
import { describeTenants, heading, TENANTS, tenantsShare } from './script.ts';

const GREEDY_MIB = 2048;

const lab = Lab.current();
const statusOf = (agent) => async () => (await askAgents(agent.stateDir)).agents[0].status;

async function show(args, shownArgs = args) {
  const { status, stdout, stderr } = await lab.ration(args);
  if (status !== 0) throw new Error(`ration ${args.join(' ')} failed: ${stderr}`);
  console.log(`\n$ ration ${shownArgs.join(' ')}\n${stdout.trimEnd()}`);
}
const showStatus = (agent) => show(['status', '--state-dir', agent.stateDir], ['status']);

async function startGpu() {
  const [chosen, workload] = await Promise.all([chooseGpu(lab), cudaWorkload(lab)]);
  const agent = await (await lab.startAgent('gpu', ['--driver-root', chosen.root])).ready();
  return { ...chosen, ...workload, agent };
}

async function shareGpu({ agent, real, description, why, volumes, command }) {
  heading(`Two pods share ${description}`);
  if (!real) console.log(`It is fake because ${why}.\n`);
  describeTenants();
  const pods = await Promise.all(
    TENANTS.map(({ name, core, memory, holdsMib }) =>
      lab.startPod({ name, limits: gpu(core, memory), volumes, command: command(holdsMib) }),
    ),
  );
  await tenantsShare(statusOf(agent)).catch((error) => {
    if (!real) throw error;
    console.log(`\n${error.message}, as far as the agent sees. A driver may number processes as the`);
    console.log('machine does, while the lab has a pid namespace of its own. On a real node the two agree.');
  });
  await showStatus(agent);
  const [first] = pods;
  await show(['pids', first.status.containerStatuses[0].containerID.slice(0, 'containerd://'.length + 12)]);

  console.log(
    `\nA second process in ${first.metadata.name} asks for ${GREEDY_MIB} MiB, more than its share has left:`,
  );
  const refusal = await lab.exec(first, 'main', command(GREEDY_MIB, '--exit')).then(
    () => Promise.reject(new Error('the cap did not hold')),
    ({ stderr }) => stderr.split('\n')[0],
  );
  console.log(refusal.replace(/error 2$/, '$& (out of memory)'));
}

progress('starting ration gpu, ration blkio and a CSI driver');
const [sharing, sidecar, neighbours] = await Promise.all([
  startGpu(),
  lab.startAgent('blkio').then((agent) => agent.ready()),
  startNeighbours(lab),
]);
await shareGpu(sharing);
const ofSidecar = { status: statusOf(sidecar), showStatus: () => showStatus(sidecar) };
if (!(await tameNeighbour(lab, neighbours, ofSidecar))) {
  console.error(
    `\nA rate was more than ${TOLERANCE * 100}% from its limit. One below it means a slow or busy machine.`,
  );
  process.exitCode = 1;
}

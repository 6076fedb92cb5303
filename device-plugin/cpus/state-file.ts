import * as z from 'zod';
import { CpuSet } from '../../shared/cgroup/cpuset.js';
import { decodeCheckpoint, MAX_CHECKPOINT_BYTES } from '../../shared/checkpoint/checkpoint-format.js';
import { readCheckpoint } from '../../shared/checkpoint/checkpoint-store.js';
import { type CheckpointFormat, CheckpointStore, type LockWait } from '../../shared/checkpoint/index.js';
import { readBounded } from '../../shared/service/bounded-read.js';
import { codeOf, messageOf, RationError } from '../../shared/service/ration-error.js';
import { CpuState } from './cpu-state.js';
import { type CpuPolicy, cpuStatePath, dropLiftedPins, liftedCpuStatePath } from './policy.js';

const REMEDY =
  'Drain the node and delete the file; `ration lift` removes it too, and gives containers all CPUs again';

const cpuList = z.string().transform((text, context) => {
  try {
    return CpuSet.parse(text);
  } catch (error) {
    context.addIssue(messageOf(error));
    return z.NEVER;
  }
});

const pin = z.object({
  podUid: z.string(),
  container: z.string(),
  cpus: cpuList.refine(({ isEmpty }) => !isEmpty, 'a pin has no CPU'),
  numaNodes: cpuList,
  numaExclusive: z.boolean(),
});

/** The store checks each write against this, so a state that allocates a CPU twice is never saved. */
const schema = z
  .object({ policy: z.string(), defaultCpus: cpuList, pins: z.array(pin) })
  .transform(({ policy, defaultCpus, pins }, context) => {
    const state = new CpuState(policy, defaultCpus, pins);
    if (state.conflict) context.addIssue(state.conflict);
    return state;
  });

/** A change that an older file would fail needs a new version and a migration. */
export function cpuStateFormat(policy: CpuPolicy): CheckpointFormat<CpuState> {
  return { kind: 'cpu-pins', version: 1, schema, fresh: () => new CpuState(policy) };
}

/** Throws, and leaves the file as it is, if that is corrupt or was saved under another policy. */
export async function openCpuState(
  stateDir: string,
  policy: CpuPolicy,
  wait?: LockWait,
): Promise<CheckpointStore<CpuState>> {
  const path = cpuStatePath(stateDir);
  const store = await CheckpointStore.open(path, cpuStateFormat(policy), wait).catch(withRemedy);
  if (store.value.policy === policy) return store;
  await store.close();
  throw otherPolicy(path, store.value, policy);
}

/** Throws what `openCpuState` would, and takes no lock. */
export async function checkCpuState(stateDir: string, policy: CpuPolicy): Promise<void> {
  const path = cpuStatePath(stateDir);
  const state = await readCheckpoint(path, cpuStateFormat(policy)).catch(withRemedy);
  if (state.policy !== policy) throw otherPolicy(path, state, policy);
}

function withRemedy(cause: unknown): never {
  if (codeOf(cause) !== 'corrupt') throw cause;
  // Starting afresh, which the store suggests, is safe only once no container holds a CPU.
  const what = messageOf(cause).replace(/ Restore it .*$/s, '');
  throw new RationError('corrupt', `${what} ${REMEDY}`, { cause });
}

function otherPolicy(path: string, state: CpuState, policy: CpuPolicy): RationError {
  const saved = JSON.stringify(state.policy);
  return new RationError(
    'invalid',
    `${path} was saved under the CPU policy ${saved}, not "${policy}". It was left untouched. ${REMEDY}`,
  );
}

/** Takes up the pins that `ration lift` has set aside, unless there is a newer state. A damaged copy is dropped. */
export async function restoreLiftedPins(store: CheckpointStore<CpuState>, stateDir: string): Promise<void> {
  const path = liftedCpuStatePath(stateDir);
  const lifted = await readBounded(path, MAX_CHECKPOINT_BYTES)
    .then((bytes) => decodeCheckpoint(cpuStateFormat('exclusive'), bytes, path))
    .catch(() => undefined);
  if (lifted?.policy === store.value.policy && store.value.defaultCpus.isEmpty)
    await store.update(() => lifted);
  await dropLiftedPins(stateDir);
}

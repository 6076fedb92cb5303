// The demo's disk part: a database and a backup job on one disk.
import { setTimeout } from 'node:timers/promises';
import { heading, limitHeld, LIMITS_MIB, WRITE_BPS } from './script.ts';

const CHUNK_MIB = 8;
const dd = (options) => `dd if=/dev/zero of=/mnt/data/file oflag=direct ${options} 2>/dev/null`;
const COMMIT = dd('bs=8k count=1 conv=notrunc,fsync');
const COPY = dd(`bs=256k count=${CHUNK_MIB * 4} seek=$((n % 8 * ${CHUNK_MIB * 4})) conv=notrunc`);
/** Longer than the sidecar keeps a sample, so that a status at its end shows this phase alone. */
const PHASE_MS = 6000;
export const TOLERANCE = 0.05;

/** Gives `{ disk, db, backup }`. Each has a volume of its own, and both volumes lie on one disk. */
export async function startNeighbours(lab) {
  const disk = await lab.disk();
  const start = async (name) => lab.startPod({ name, volumes: { data: await lab.csiVolume({ disk }) } });
  const [db, backup] = await Promise.all([start('db'), start('backup')]);
  return { disk, db, backup };
}

/** Repeats a command in a pod until `done` settles, and gives how often it ran each second, by the pod's own clock. */
async function repeat(lab, pod, command, done) {
  const script =
    `n=0; read start _ </proc/uptime; until [ -e /tmp/stop ]; do ${command} || exit; n=$((n + 1)); done; ` +
    'read end _ </proc/uptime; rm /tmp/stop; echo $n $start $end';
  const [output] = await Promise.all([
    lab.exec(pod, 'main', ['sh', '-c', script]),
    done.finally(() => lab.exec(pod, 'main', ['touch', '/tmp/stop'])),
  ]);
  const [count, start, end] = output.split(' ').map(Number);
  return count / (end - start);
}

/** Finds the noisy pod in the sidecar's `status()` and limits it. Says whether each rate was within the tolerance. */
export async function tameNeighbour(lab, { disk, db, backup }, { status, showStatus }) {
  const rows = [];
  const measure = async (label, atEnd) => {
    const done = setTimeout(PHASE_MS).then(atEnd);
    const [commits, chunks] = await Promise.all([
      repeat(lab, db, COMMIT, done),
      repeat(lab, backup, COPY, done),
    ]);
    const row = { label, commits, mib: chunks * CHUNK_MIB };
    rows.push(row);
    return row;
  };

  heading('A database shares its disk with a noisy pod');
  console.log(
    'Pod db commits small writes, one after another. Neither it nor its neighbour has an annotation.',
  );
  rows.push({ label: 'db alone', commits: await repeat(lab, db, COMMIT, setTimeout(PHASE_MS / 2)), mib: 0 });
  let found;
  await measure('beside its neighbour', async () => {
    await showStatus();
    [found] = (await status()).usage.disks.find(({ devices }) => devices.includes(disk.device)).users;
  });
  if (found.name !== backup.metadata.name) throw new Error(`the disk's top user is ${found.name}`);

  heading(`The disk's top user is ${found.name}, so it gets a limit while it runs`);
  let within = true;
  for (const mib of LIMITS_MIB) {
    console.log(`$ kubectl annotate --overwrite pod ${found.name} ${WRITE_BPS}=${mib}Mi`);
    await lab.annotate(backup, { [WRITE_BPS]: `${mib}Mi` });
    await limitHeld(status, mib);
    const row = await measure(
      `${found.name} held to ${mib}Mi`,
      mib === LIMITS_MIB.at(-1) ? showStatus : undefined,
    );
    const error = row.mib / mib - 1;
    within &&= Math.abs(error) <= TOLERANCE;
    row.remark = `${Math.abs(error * 100).toFixed(1)}% ${error < 0 ? 'under' : 'over'} the limit`;
  }

  heading('What the two pods measured themselves');
  const line = (label, commits, mib, remark = '') =>
    console.log(`${label.padEnd(24)}${commits.padStart(14)}${mib.padStart(16)}  ${remark}`.trimEnd());
  line('', 'db, commits/s', 'backup, MiB/s');
  for (const { label, commits, mib, remark } of rows) line(label, commits.toFixed(0), mib.toFixed(2), remark);
  return within;
}

// The kernel's own counts of what a disk, a pod and the VM's CPUs did while a load ran.
import { KEYS } from './disk.ts';

const SECTOR_BYTES = 512;
const START_SECONDS = 120;

/** One process, with no fork in its loop, as under emulation each would take time from the load. */
const SCRIPT = `disk=$1 cgroup=$2 awaits=$3 ramp=$4 seconds=$5
exec {never}<> <(:)
pause() { read -t "$1" -u $never; }
count() { while read -r device counts; do [ "$device" = "$disk" ] && break; done <"$cgroup/io.stat"; }
ios() { count; [[ $counts =~ rios=[0-9]+.wios=[0-9]+ ]]; now=$BASH_REMATCH; }
sample() {
  read -r cpu </proc/stat; read -r stat <"/sys/dev/block/$disk/stat"; count
  printf '%s\\n' "$EPOCHREALTIME" "$cpu" "$stat" "$counts"
}
ios; idle=$now
while $awaits && [ "$now" = "$idle" ]; do
  ((SECONDS < ${START_SECONDS})) || { echo "$cgroup does no IO on $disk" >&2; exit 1; }
  pause 0.1; ios
done
pause "$ramp"; sample; pause "$seconds"; sample`;

function parse([time, cpu, stat, counts]) {
  const numbers = (line) => line.match(/\d+/g).map(Number);
  const [ticks, disk] = [numbers(cpu), numbers(stat)];
  const [, , , idle, iowait] = ticks;
  const flushes = disk[15];
  const count = (name) => Number(new RegExp(`\\b${name}=(\\d+)`).exec(counts)?.[1] ?? 0);
  return {
    time: Number(time),
    ticks: ticks.reduce((a, b) => a + b),
    idleTicks: idle + iowait,
    // In the order of KEYS. Both count an empty flush as a write, which neither io.cost nor QEMU charges for.
    disk: [disk[0], disk[4] - flushes, disk[2] * SECTOR_BYTES, disk[6] * SECTOR_BYTES],
    own: [count('rios'), count('wios') - flushes, count('rbytes'), count('wbytes')],
  };
}

/**
 * If it `awaits`, waits for the first IO of `cgroup`, and then for `ramp` seconds. Gives the rates over `seconds` by key:
 * the cgroup's `own`, and the `others`. These are from the disk's count of completed IO, because a cgroup's counts
 * writeback as it is queued. `cpu` is the busy fraction of the VM's CPUs.
 */
export async function ratesOn(vm, disk, { cgroup, awaits, ramp = 0, seconds = 0 }) {
  const args = [disk, cgroup, awaits, ramp, seconds].map(String);
  const lines = (await vm.run(['bash', '-c', SCRIPT, 'bash', ...args])).split('\n');
  const [first, last] = [parse(lines), parse(lines.slice(4))];
  const rate = (of, i) => (last[of][i] - first[of][i]) / (last.time - first.time);
  const byKey = (value) => Object.fromEntries(KEYS.map((key, i) => [key, value(i)]));
  return {
    cpu: 1 - (last.idleTicks - first.idleTicks) / (last.ticks - first.ticks),
    own: byKey((i) => rate('own', i)),
    others: byKey((i) => rate('disk', i) - rate('own', i)),
  };
}

/** For a file that `seconds` does not list. */
const USUAL_SECONDS = 60;

/** Divides `files` into `count` sorted lists that take about equally long. The same input gives the same lists. */
export function shards(files, seconds, count) {
  const secondsOf = (file) => seconds[file] ?? USUAL_SECONDS;
  const all = Array.from({ length: count }, () => ({ files: [], seconds: 0 }));
  for (const file of files.toSorted().sort((a, b) => secondsOf(b) - secondsOf(a))) {
    const shortest = all.reduce((a, b) => (b.seconds < a.seconds ? b : a));
    shortest.files.push(file);
    shortest.seconds += secondsOf(file);
  }
  return all.map((shard) => shard.files.sort()).filter((list) => list.length > 0);
}

// Preloaded into an agent. On SIGUSR2 it prints what survives a full collection, which RSS shows only late.
const v8 = require('node:v8');

function printLiveHeap() {
  const spaces = v8.getHeapSpaceStatistics().filter(({ space_name }) => !space_name.startsWith('code'));
  const bytes = spaces.reduce(
    (sum, space) => sum + space.space_used_size,
    process.memoryUsage().arrayBuffers,
  );
  console.log(JSON.stringify({ liveHeapBytes: bytes }));
}

// Not `gc()`: it returns before dead buffers are freed, and keeps the emptied pages.
process.on('SIGUSR2', () => {
  const session = new (require('node:inspector').Session)();
  session.connect();
  session.post('HeapProfiler.collectGarbage', () => {
    printLiveHeap();
    setImmediate(() => session.disconnect());
  });
});

import { setFlagsFromString } from 'node:v8';

/**
 * An agent mostly waits. V8's compilers and a growing young generation would be a third of its memory. These flags only
 * tune V8. One that changes how it collects, such as `--single-threaded-gc`, crashes it if it is set this late.
 */
export const SMALL_ENGINE_FLAGS = [
  '--no-opt',
  '--no-maglev',
  '--no-sparkplug',
  '--semi-space-growth-factor=1',
];

/** After this long V8 collects sooner, where it would let garbage triple the heap. That would slow a start by 50 ms. */
const START_MS = 3000;

/** Those of Node's own modules that both agents use. Their built-in bytecode holds only for the default flags. */
const NODE_MODULES = [
  'child_process',
  'crypto',
  'dns',
  'fs/promises',
  'http',
  'http2',
  'https',
  'perf_hooks',
  'worker_threads',
  'zlib',
];

/** Call it before the agent's modules are loaded. */
export function keepEngineSmall(): void {
  for (const name of NODE_MODULES) process.getBuiltinModule(name);
  setFlagsFromString(SMALL_ENGINE_FLAGS.join(' '));
  setTimeout(() => {
    setFlagsFromString('--optimize-for-size');
    void import('./malloc-trim.js').then(({ trimMallocRegularly }) => trimMallocRegularly());
  }, START_MS).unref();
}

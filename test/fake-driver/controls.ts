import { appendFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Steers the fake driver under `root`, through the files that nvml.c describes. */
export function controlsOf(root) {
  function replace(name, lines) {
    writeFileSync(join(root, `${name}.new`), lines.join('\n'));
    renameSync(join(root, `${name}.new`), join(root, name));
  }
  return {
    /** Breaks NVML, as in `setFault('lost 1')`; with no argument, mends it. */
    setFault: (...faults) => replace('fault', faults),
    /** As in `setSettings('brand 0 5')`, which makes GPU 0 a GeForce; with no argument, the defaults. */
    setSettings: (...settings) => replace('settings', settings),
    /** As in `setTopology('nvlink 0 1 12', 'pcie 2 3 10')`. */
    setTopology: (...connections) => replace('topology', connections),
    raiseXid: (gpu, xid) => appendFileSync(join(root, 'xids'), `${gpu} ${xid}\n`),
  };
}

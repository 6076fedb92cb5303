import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { useSimulatedNode } from '../simulated-node.ts';

const BUILT = fileURLToPath(new URL('../../../dist/native', import.meta.url));

/** As `useSimulatedNode`, with an agent that gives out the built stand-ins and polls its GPUs often. */
export function useEnforcedNode() {
  const node = useSimulatedNode();
  return Object.assign(node, {
    enforce: (options) => node.startAgent({ standInDir: BUILT, sampleMs: 50, overuseMs: 0, ...options }),

    /** Starts a pod's container, and gives its mounts by path, with `limits()`, which reads its file. */
    async confined(pod) {
      const mounts = new Map(
        (await node.kubelet.start(pod)).mounts.map((each) => [each.containerPath, each]),
      );
      const file = join(mounts.get('/etc/kube-ration').hostPath, 'limits');
      const limits = () =>
        Object.fromEntries(
          readFileSync(file, 'utf8')
            .trim()
            .split('\n')
            .map((line) => line.split(' ')),
        );
      return Object.assign(mounts, { limits });
    },
  });
}

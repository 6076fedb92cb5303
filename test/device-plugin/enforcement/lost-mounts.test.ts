import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { writeTree } from '../../scratch.ts';
import { gpu } from '../gpu-pod.ts';
import { useEnforcedNode } from './enforced-node.ts';

const MIB = 2 ** 20;

describe("a running container whose share's files were deleted", () => {
  const node = useEnforcedNode();

  /** Starts a pod whose mountinfo is `edit` of what the kernel would show. */
  async function run(name, pid, edit = (text) => text) {
    const pod = await node.admit(name, gpu(10, 4));
    const mounts = [...(await node.confined(pod)).values()];
    const lines = mounts.map(
      ({ hostPath, containerPath }, i) =>
        `${i + 2} 1 254:0 ${hostPath} ${containerPath} ro - ext4 /dev/vda rw\n`,
    );
    writeTree(node.tree.procRoot, { [`${pid}/mountinfo`]: edit(lines.join('')) });
    return { pod, container: node.runtime.add(pod, 'main', { pid }) };
  }
  const deleted = (text) => text.replace(' /etc/kube-ration ', '//deleted /etc/kube-ration ');
  const padded = (bytes) => (text) =>
    `${deleted(text)
      .trimEnd()
      .padEnd(bytes - 1, 'x')}\n`;

  it('is told to restart, and may, while the others stay applied', async () => {
    await node.enforce();
    const { pod, container } = await run('lost', 11, deleted);
    await run('moved', 12, (text) => text.replaceAll(node.stateDir, `${node.stateDir}.old`));
    await run('detached', 13, (text) => text.replace(/^.* \/etc\/kube-ration\/page .*\n/m, ''));
    await run('at-the-limit', 14, padded(MIB));
    await run('past-the-limit', 15, padded(10 * MIB));
    await run('sandboxed', 16, () => '');
    await run('intact', 17);
    await node.agent.stop();
    rmSync(join(node.stateDir, 'gpu/limits'), { recursive: true });
    await node.enforce();

    await node.granted('intact', 'past-the-limit', 'sandboxed');
    const [, message] = await node.eventsOf(pod, 'GpuShareGranted', 'GpuRestartNeeded');
    assert.match(message, /of container "main" were deleted on the node.*restart the container/);
    await node.ready();

    container.state = 'exited';
    await node.kubelet.start(pod);
    await eventually(async () =>
      assert.equal((await node.status()).shares.find((share) => share.pod === 'lost').reason, 'Granted'),
    );
  });
});

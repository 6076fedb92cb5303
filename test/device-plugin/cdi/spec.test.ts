import assert from 'node:assert/strict';
import { DEBIAN_LIBRARIES } from '../../../shared/node/driver-libraries.ts';
import { specFor } from '../../../device-plugin/cdi/spec.ts';
import { GPU_MANAGER_PROFILE } from '../../../shared/gpu/profile.ts';
import { allocation } from '../allocation.ts';
import { DRIVER } from './hook/hooked-container.ts';

const driver = {
  ...DRIVER,
  libraries: new Map([['libcuda.so.1', '/driver/libcuda.so.580.1']]),
  programs: new Map([['nvidia-smi', '/driver/nvidia-smi']]),
};
const container = allocation('pod', [{ uuid: 'GPU-a', core: 30, memoryBytes: 2 ** 30 }]);

function editsWith(options) {
  const { mounts, ...edits } = specFor(container, driver, '/limits', options).devices[0].containerEdits;
  return { ...edits, mounts: Object.fromEntries(mounts.map((each) => [each.containerPath, each.hostPath])) };
}

describe("a container's CDI spec", () => {
  it('puts the driver where Debian and Red Hat look, and leaves LD_LIBRARY_PATH alone', () => {
    const { mounts, env } = editsWith();
    assert.deepEqual(mounts, {
      [`/${DEBIAN_LIBRARIES}/libcuda.so.1`]: '/driver/libcuda.so.580.1',
      '/usr/lib64/libcuda.so.1': '/driver/libcuda.so.580.1',
      '/usr/bin/nvidia-smi': '/driver/nvidia-smi',
      '/etc/kube-ration': '/limits',
    });
    assert.doesNotMatch(env.join(), /LD_LIBRARY_PATH/);
  });

  it("adds gpu-manager's folders when asked, and no variable that would replace a pod's own", () => {
    const { mounts, env } = editsWith({ driverFolders: GPU_MANAGER_PROFILE.driverFolders });
    assert.deepEqual(mounts, {
      ...editsWith().mounts,
      '/usr/local/nvidia/lib64/libcuda.so.1': '/driver/libcuda.so.580.1',
      '/usr/local/nvidia/bin/nvidia-smi': '/driver/nvidia-smi',
    });
    assert.deepEqual(env, editsWith().env);
  });
});

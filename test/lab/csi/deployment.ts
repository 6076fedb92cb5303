import { Service } from '../service.ts';
import { csiBundle } from './bundle.ts';

export const CSI_DRIVER = 'csi.lab.test';

/** Declares a CSI driver to the cluster, starts it on the node, and waits until kubelet has taken it. */
export async function startCsiDriver(lab, name) {
  const declaration = {
    apiVersion: 'storage.k8s.io/v1',
    kind: 'CSIDriver',
    metadata: { name },
    spec: { attachRequired: false, volumeLifecycleModes: ['Persistent', 'Ephemeral'] },
  };
  await lab.create(declaration).catch((error) => {
    if (error.status !== 409) throw error;
  });
  const argv = [process.execPath, csiBundle(lab.paths), name];
  const driver = await new Service(lab.machine, { name: `CSI driver ${name}`, argv }).start();
  await driver.until('register', () => {
    if (!driver.log().includes('registered with kubelet')) throw new Error('kubelet has not called');
  });
  return driver;
}

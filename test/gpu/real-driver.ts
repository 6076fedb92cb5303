import { DriverSearch } from '../../shared/node/driver-libraries.ts';
import { readInstallation } from '../../device-plugin/devices/installation.ts';
import { NvmlClient } from '../../dist/device-plugin/devices/nvml-client.js';

export const NVML_TIMEOUT_MS = 60_000;

/** The driver under `$RATION_DRIVER_ROOT` or in a usual place, with its inventory. Throws if it has no GPU. */
export async function findDriver() {
  const { RATION_DRIVER_ROOT } = process.env;
  const { value, evidence } = await new DriverSearch({ driverRoot: RATION_DRIVER_ROOT || undefined }).find();
  const failures = [];
  for (const location of value) {
    const client = new NvmlClient(location.nvml);
    try {
      const inventory = await client.inventory(NVML_TIMEOUT_MS);
      if (inventory.gpus.length === 0) throw new Error('it has no usable GPU');
      return {
        ...location,
        ...inventory,
        ...(await readInstallation(location, inventory.driverVersion, inventory.gpus)),
      };
    } catch (error) {
      failures.push(`${location.nvml}: ${error.message}`);
    } finally {
      client.close();
    }
  }
  throw new Error(failures.join('; ') || `there is no NVIDIA driver: ${evidence}`);
}

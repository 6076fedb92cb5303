import assert from 'node:assert/strict';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { DRIVER, useLinkerHook } from '../device-plugin/cdi/hook/hooked-container.ts';
import { REAL_COMPAT_VERSION, realCompat } from '../images/cuda-compat.ts';

describe("NVIDIA's cuda-compat in an image", () => {
  const rig = useLinkerHook();
  const file = `libcuda.so.${REAL_COMPAT_VERSION}`;

  for (const [node, version, brand, verdict] of [
    ['an H100 on 535', '535.261.03', 14, /^using /],
    ['a V100 on 580', '580.178.04', 2, /^using /],
    ['550, which its note does not list', '550.163.01', 14, /^not using .* driver branch, 550/],
    ['a GeForce', '535.261.03', 5, /^not using .* this kind of GPU/],
    ['a newer driver', '595.58.03', 14, /^not using .* no newer/],
  ]) {
    it(`is judged rightly for ${node}`, async () => {
      const driver = { ...DRIVER, version, brands: new Map([['GPU-a', brand]]) };
      const { root, create, report } = await rig.container({ driver });
      cpSync(join(await realCompat(), file), join(root, 'usr/local/cuda/compat', file));
      assert.equal(create(), undefined);
      assert.match(report(), verdict);
    });
  }
});

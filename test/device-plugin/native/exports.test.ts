import assert from 'node:assert/strict';
import { describeBuilds } from './builds.ts';

describeBuilds("the stand-in's exports", (gpu) => {
  it('include no function that the driver lacks, and dlerror says so', async () => {
    const [bare, probe] = [gpu.bare(), (await gpu.container()).spawn()];
    for (const each of [bare, probe]) {
      assert.deepEqual(await each.do('has cuMemAlloc_v2'), [1, 0]);
      assert.deepEqual(await each.do('has cuVDPAUCtxCreate_v2'), [0, 1]);
    }
  });
});

import assert from 'node:assert/strict';
import { helpOf } from './help.ts';
import { assertKept, RELEASED } from './names.ts';
import { ration } from './program.ts';

describe("the release's commands", () => {
  for (const [command, facts] of Object.entries(RELEASED.commands)) {
    it(`keeps ration ${command}, with its flags, their variables, defaults and choices`, async () => {
      assertKept(facts, await helpOf(command));
    });
  }

  it("still accepts gpu-manager's flags, with dashes and with underscores", async () => {
    const flags = RELEASED.ignoredGpuManagerFlags.flatMap((flag) => [flag, flag.replace(/(?<=\w)-/g, '_')]);
    const args = [...flags.map((flag) => `${flag}=1`), '--query_port=1', '--share_mode=false'];
    // Only the first mistake is reported, and the last flag keeps the agent from starting.
    const { status, stderr } = await ration(['gpu', '--compat', 'gpu-manager', ...args, '--last']);
    assert.match(stderr, /unknown option '--last'/);
    assert.equal(status, 2);
  });
});

import assert from 'node:assert/strict';
import { mkdirSync, renameSync } from 'node:fs';
import sinon from 'sinon';
import { PluginFolder } from '../../../device-plugin/kubelet/plugin-folder.ts';
import { createLogger } from '../../../shared/service/index.ts';
import { useScratch } from '../../scratch.ts';

describe("kubelet's plugin folder", () => {
  const scratch = useScratch();
  afterEach(() => sinon.restore());

  it('is polled seldom while it is quiet, and often once it has been replaced', () => {
    const folder = new PluginFolder(`${scratch.dir()}/device-plugins`);
    mkdirSync(folder.path);
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    let looks = 0;
    const handlers = { onSocketHint: () => looks++, onCheckpointChange() {} };
    scratch.defer(folder.watch(handlers, createLogger('test', 'silent')));
    const looksIn = (ms) => {
      looks = 0;
      clock.tick(ms);
      return looks;
    };

    assert.equal(looksIn(10_000), 50);
    clock.tick(10_000);
    assert.equal(looksIn(10_000), 5);
    renameSync(folder.path, `${folder.path}.old`);
    mkdirSync(folder.path);
    clock.tick(2000);
    assert.equal(looksIn(10_000), 50);
  });
});

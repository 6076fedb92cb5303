import { EventEmitter } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import sinon from 'sinon';
import { nodeInfoOf } from './node-infos.ts';

/** Call inside `describe`. Gives each test a `Cluster` whose one node is `a`, and a clock that only `tick` moves. */
export function useFakeCluster() {
  let clock, abort, info;
  const fake = {
    /** Replaces the node's Node, report and pods. */
    set(objects) {
      info = nodeInfoOf(objects);
      fake.cluster.emit('node', 'a');
    },
    /** Lets queued work run, before and after the clock moves. */
    async tick(ms) {
      for (const step of [ms, 0]) {
        for (let turn = 0; turn < 5; turn++) await setImmediate();
        clock.tick(step);
      }
    },
  };
  beforeEach(() => {
    clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    [abort, info] = [new AbortController(), undefined];
    fake.signal = abort.signal;
    fake.stop = () => abort.abort();
    fake.cluster = Object.assign(new EventEmitter(), {
      current: true,
      nodeInfo: () => info,
      nodeInfos: () => (info ? [info] : []),
    });
  });
  afterEach(() => {
    abort.abort();
    clock.restore();
  });
  return fake;
}

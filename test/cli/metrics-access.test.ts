import assert from 'node:assert/strict';
import { parseMetricsAccess } from '../../cli/metrics-access.ts';

describe('--metrics-access', () => {
  const inPod = { POD_IP: '10.88.0.7', HOST_IP: '192.0.2.1' };
  const onHost = { POD_IP: '192.0.2.1', HOST_IP: '192.0.2.1' };

  it("opens a pod on the host's network only for `any`", () => {
    const outcomes = (env) => ['local', 'pod-network', 'any'].map((text) => parseMetricsAccess(text, env));
    assert.deepEqual(outcomes(inPod), ['local', 'any', 'any']);
    assert.deepEqual(outcomes(onHost), ['local', 'local', 'any']);
  });

  it('refuses an unknown word, and `pod-network` where it cannot tell the network', () => {
    assert.throws(() => parseMetricsAccess('all', inPod), /write local, pod-network or any/);
    assert.throws(() => parseMetricsAccess('pod-network', { POD_IP: '10.88.0.7' }), /needs the variables/);
  });
});

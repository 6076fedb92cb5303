import assert from 'node:assert/strict';
import { hasCpuAnnotation, parseCpuAnnotations } from '../../../device-plugin/cpus/annotations.ts';
import { coreLimitOf } from '../../../shared/gpu/annotations.ts';
import { DEFAULT_PROFILE } from '../../../shared/gpu/profile.ts';

describe('a misspelt annotation key', () => {
  for (const [key, cpuAdvice, gpuAdvice] of [
    ['kube-ration.io/cpu', 1, 0],
    ['Kube-Ration.io/NUMA', 1, 0],
    ['kube-ration.io/gpus', 0, 1],
    ['kube-ration.io/iops', 0, 0],
    ['data.kube-ration.io/cpus', 0, 0],
    ['example.com/cpus', 0, 0],
  ]) {
    it(`${key} gets ${cpuAdvice ? 'advice about CPUs only' : 'no advice about CPUs'}`, () => {
      const annotations = { [key]: '2' };
      assert.equal(hasCpuAnnotation(annotations), cpuAdvice > 0);
      assert.equal(parseCpuAnnotations(annotations).ignored.length, cpuAdvice);
      assert.equal(coreLimitOf(annotations, DEFAULT_PROFILE).ignored.length, gpuAdvice);
    });
  }
});

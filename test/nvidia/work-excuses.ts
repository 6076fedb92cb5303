import { names } from './audit.ts';

/** The families that the stand-in wraps, and that came after the newest driver under test. */
export const NEWER_THAN_THE_DRIVERS = names`cuStreamBeginRecaptureToGraph`;

/** The functions that start work or begin a capture, and that the stand-in does not wrap. */
export const WORK_EXCUSES = [
  {
    reason:
      'They copy between the host and the GPU, which the copy engines do beside the kernels of any tenant.',
    names: names`
      cuMemcpyHtoD cuMemcpyHtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyAtoH
      cuMemcpyAtoHAsync cuMemPrefetchAsync cuMemPrefetchBatchAsync cuMemDiscardAndPrefetchBatchAsync`,
  },
  {
    reason:
      'They serve copies to and from the host too, which must not wait for a turn. The manual says that they are not paced.',
    names: names`
      cuMemcpy cuMemcpyAsync cuMemcpyBatchAsync cuMemcpyWithAttributesAsync
      cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned
      cuMemcpy3D cuMemcpy3DAsync cuMemcpy3DBatchAsync cuMemcpy3DWithAttributesAsync cuMemcpy3DPeer cuMemcpy3DPeerAsync`,
  },
  {
    reason: 'They move textures, or memory between GPUs, on the copy engines.',
    names: names`cuMemcpyAtoA cuMemcpyAtoD cuMemcpyDtoA cuMemcpyPeer cuMemcpyPeerAsync`,
  },
  {
    reason: 'It runs on the decompression engine, and not on the multiprocessors that a share divides.',
    names: names`cuMemBatchDecompressAsync`,
  },
  {
    reason: "They queue a function of the host's, which uses no GPU time.",
    names: names`cuLaunchHostFunc cuStreamAddCallback`,
  },
  {
    reason: 'They queue a write of one word, a signal or a wait, and no kernel.',
    names: names`
      cuStreamBatchMemOp cuStreamWaitValue32 cuStreamWaitValue64 cuStreamWriteValue32 cuStreamWriteValue64
      cuSignalExternalSemaphoresAsync cuWaitExternalSemaphoresAsync`,
  },
  {
    reason: 'It can draw a stream into a capture, but only into one that another call has begun.',
    names: names`cuStreamWaitEvent`,
  },
  {
    reason: 'It captures into a command list of Direct3D 12, which Linux does not have.',
    names: names`cuStreamBeginCaptureToCig`,
  },
  {
    reason:
      "It gives NVIDIA's own libraries tables of private functions, whose layouts are not published. The watchdog " +
      'sees what they use.',
    names: names`cuGetExportTable`,
  },
];

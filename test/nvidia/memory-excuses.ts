import { names } from './audit.ts';

/** The functions that take GPU memory or keep it alive, and that the stand-in does not wrap. */
export const MEMORY_EXCUSES = [
  {
    reason:
      'They load code, now or at its first use, and its size cannot be known beforehand. NVML shows it afterwards, ' +
      'and overhead.c counts that in cuMemGetInfo and against the next allocations.',
    names: names`
      cuModuleLoad cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuModuleGetFunction cuModuleGetGlobal
      cuLibraryLoadData cuLibraryLoadFromFile cuLibraryGetModule cuLibraryGetGlobal cuLibraryGetManaged
      cuLibraryGetUnifiedFunction cuKernelGetFunction cuFuncLoad`,
  },
  {
    reason: "They give a graph an address only. Its memory is charged at the graph's upload or launch.",
    names: names`cuGraphAddMemAllocNode cuGraphAddNode cuGraphAddChildGraphNode cuGraphExecUpdate`,
  },
  {
    reason:
      'They choose a pool, or how much it keeps. Each allocation asks which pool it is from, and what that holds.',
    names: names`cuDeviceSetMemPool cuMemSetMemPool cuMemPoolSetAttribute`,
  },
  {
    reason: "They take the host's memory, and not the GPU's.",
    names: names`cuMemAllocHost cuMemHostAlloc cuMemHostRegister`,
  },
  {
    reason:
      'They share memory that its creator was charged for, so a second charge would count it twice. It can outlive ' +
      "the creator's refund, and no call tells when the last descriptor closes. From then on only what NVML shows counts.",
    names: names`
      cuMemExportToShareableHandle cuMemImportFromShareableHandle cuMemGetHandleForAddressRange
      cuMemPoolExportToShareableHandle cuMemPoolExportPointer cuMemPoolImportFromShareableHandle cuMemPoolImportPointer
      cuIpcGetMemHandle cuIpcOpenMemHandle`,
  },
  {
    reason:
      'They take no memory, but hold on to some that was charged. If its handle is released first, it is refunded, ' +
      'and from then on only what NVML shows counts.',
    names: names`cuMemMapArrayAsync cuMulticastBindAddr cuMulticastBindMem`,
  },
  {
    reason: 'The memory belongs to Vulkan, OpenGL, EGL or VDPAU, which allocate it without libcuda.',
    names: names`
      cuImportExternalMemory cuExternalMemoryGetMappedBuffer cuExternalMemoryGetMappedMipmappedArray
      cuGLRegisterBufferObject cuGraphicsEGLRegisterImage cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage
      cuGraphicsVDPAURegisterOutputSurface cuGraphicsVDPAURegisterVideoSurface cuEGLStreamConsumerAcquireFrame`,
  },
  {
    reason: 'It brings back what the process held at its checkpoint, which has stayed charged meanwhile.',
    names: names`cuCheckpointProcessRestore`,
  },
];

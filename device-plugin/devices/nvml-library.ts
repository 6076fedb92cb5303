import koffi, { type LibraryHandle } from 'koffi';

// Return codes, sizes and offsets, here and in the files that use this one, are those of nvml.h on 64-bit
// Linux, which is little-endian on every machine that NVIDIA supports.
export const STATUS = {
  success: 0,
  notSupported: 3,
  noPermission: 4,
  notFound: 6,
  insufficientSize: 7,
  timeout: 10,
  functionNotFound: 13,
  gpuIsLost: 15,
  resetRequired: 16,
} as const;

const INIT_FLAG_NO_ATTACH = 2;
const TEXT_SIZE = 96;
const PCI_INFO = { size: 68, busId: 36 };
/** koffi's default for calls on other threads is 128 KiB, far less than a C library may count on. */
const STACK_BYTES = 2 * 2 ** 20;

/** Handles travel as 64-bit integers; results come back through buffers. */
const PARAMETERS = {
  nvmlInit_v2: [],
  nvmlInitWithFlags: ['uint'],
  nvmlSystemGetDriverVersion: ['void *', 'uint'],
  nvmlDeviceGetCount_v2: ['void *'],
  nvmlDeviceGetHandleByIndex_v2: ['uint', 'void *'],
  nvmlDeviceGetUUID: ['uintptr_t', 'void *', 'uint'],
  nvmlDeviceGetName: ['uintptr_t', 'void *', 'uint'],
  nvmlDeviceGetBrand: ['uintptr_t', 'void *'],
  nvmlDeviceGetMinorNumber: ['uintptr_t', 'void *'],
  nvmlDeviceGetPciInfo_v3: ['uintptr_t', 'void *'],
  nvmlDeviceGetMigMode: ['uintptr_t', 'void *', 'void *'],
  nvmlDeviceGetNumaNodeId: ['uintptr_t', 'void *'],
  nvmlDeviceGetComputeMode: ['uintptr_t', 'void *'],
  nvmlDeviceGetMemoryInfo_v2: ['uintptr_t', 'void *'],
  nvmlDeviceSetMemoryLimits_v1: ['uintptr_t', 'void *'],
  nvmlDeviceGetMemoryLimits_v1: ['uintptr_t', 'void *'],
  nvmlDeviceGetComputeRunningProcesses_v2: ['uintptr_t', 'void *', 'void *'],
  nvmlDeviceGetComputeRunningProcesses_v3: ['uintptr_t', 'void *', 'void *'],
  nvmlDeviceGetGraphicsRunningProcesses_v2: ['uintptr_t', 'void *', 'void *'],
  nvmlDeviceGetGraphicsRunningProcesses_v3: ['uintptr_t', 'void *', 'void *'],
  nvmlDeviceGetProcessUtilization: ['uintptr_t', 'void *', 'void *', 'uint64'],
  nvmlDeviceGetUtilizationRates: ['uintptr_t', 'void *'],
  nvmlDeviceGetTemperature: ['uintptr_t', 'int', 'void *'],
  nvmlDeviceGetPowerUsage: ['uintptr_t', 'void *'],
  nvmlDeviceGetRemappedRows: ['uintptr_t', 'void *', 'void *', 'void *', 'void *'],
  nvmlDeviceGetFieldValues: ['uintptr_t', 'int', 'void *'],
  nvmlDeviceGetTopologyCommonAncestor: ['uintptr_t', 'uintptr_t', 'void *'],
  nvmlDeviceGetNvLinkState: ['uintptr_t', 'uint', 'void *'],
  nvmlDeviceGetNvLinkRemoteDeviceType: ['uintptr_t', 'uint', 'void *'],
  nvmlDeviceGetNvLinkRemotePciInfo_v2: ['uintptr_t', 'uint', 'void *'],
  nvmlEventSetCreate: ['void *'],
  nvmlDeviceRegisterEvents: ['uintptr_t', 'uint64', 'uintptr_t'],
  nvmlEventSetWait_v2: ['uintptr_t', 'void *', 'uint'],
} satisfies Record<string, string[]>;

export type FunctionName = keyof typeof PARAMETERS;
type Argument = Buffer | bigint | number;
type Foreign = ReturnType<LibraryHandle['func']>;

/** NVML answered, and said no. */
export class NvmlError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** For `.catch()`: an error of NVML becomes `undefined`. Many queries work only on some GPUs and drivers. */
export function orUnknown(error: unknown): undefined {
  if (error instanceof NvmlError) return undefined;
  throw error;
}

/**
 * NVIDIA's management library. Each call runs on a thread of Node's pool, where one to a wedged GPU may stay
 * for ever: use it through `NvmlClient`.
 */
export class NvmlLibrary {
  readonly #library: LibraryHandle;
  readonly #functions = new Map<FunctionName, Foreign | undefined>();
  readonly #errorString: (status: number) => unknown;
  readonly #devices = new Map<string, bigint>();
  #driverVersion = '';

  private constructor(path: string) {
    koffi.config({ async_stack_size: STACK_BYTES });
    this.#library = koffi.load(path);
    this.#errorString = this.#library.func('nvmlErrorString', 'str', ['int']);
  }

  /** A process can do this once. With `attachLazily`, NVML opens only the GPUs that `attach` is called for. */
  static async load(path: string, { attachLazily = false } = {}): Promise<NvmlLibrary> {
    const nvml = new NvmlLibrary(path);
    await (attachLazily ? nvml.call('nvmlInitWithFlags', INIT_FLAG_NO_ATTACH) : nvml.call('nvmlInit_v2'));
    nvml.#driverVersion = await nvml.text('nvmlSystemGetDriverVersion');
    return nvml;
  }

  get driverVersion(): string {
    return this.#driverVersion;
  }

  /** Gives the GPU at an index, and remembers it for `deviceOf`. */
  async attach(index: number): Promise<{ device: bigint; uuid: string }> {
    const device = await this.handle('nvmlDeviceGetHandleByIndex_v2', index);
    const uuid = await this.text('nvmlDeviceGetUUID', device);
    this.#devices.set(uuid, device);
    return { device, uuid };
  }

  /** NVML's own search by UUID fails if any GPU is off the bus, which would make all of them look lost. */
  deviceOf(uuid: string): bigint {
    const device = this.#devices.get(uuid);
    if (device === undefined) throw new NvmlError(STATUS.notFound, 'NVML has not listed it');
    return device;
  }

  /** Gives the return code. */
  try(name: FunctionName, ...args: Argument[]): Promise<number> {
    const foreign = this.#find(name);
    if (!foreign) return Promise.resolve(STATUS.functionNotFound);
    return new Promise((resolve, reject) => {
      foreign.async(...args, (error: unknown, status: unknown) =>
        error instanceof Error ? reject(error) : resolve(Number(status)),
      );
    });
  }

  check(name: FunctionName, status: number): void {
    if (status === STATUS.success) return;
    const message =
      status === STATUS.functionNotFound
        ? `the driver lacks ${name}; upgrade it to version 510 or later`
        : `${name}: ${String(this.#errorString(status))} (${status})`;
    throw new NvmlError(status, message);
  }

  async call(name: FunctionName, ...args: Argument[]): Promise<void> {
    this.check(name, await this.try(name, ...args));
  }

  /** This and the next three call a function whose last parameter takes the result. */
  async struct(size: number, name: FunctionName, ...args: Argument[]): Promise<Buffer> {
    const out = Buffer.alloc(size);
    await this.call(name, ...args, out);
    return out;
  }

  async uint(name: FunctionName, ...args: Argument[]): Promise<number> {
    return (await this.struct(4, name, ...args)).readUInt32LE();
  }

  async handle(name: FunctionName, ...args: Argument[]): Promise<bigint> {
    return (await this.struct(8, name, ...args)).readBigUInt64LE();
  }

  async busId(name: FunctionName, ...args: Argument[]): Promise<string> {
    return textOf((await this.struct(PCI_INFO.size, name, ...args)).subarray(PCI_INFO.busId));
  }

  /** Calls a function whose last parameters are a buffer for text and its size. */
  async text(name: FunctionName, ...args: Argument[]): Promise<string> {
    const out = Buffer.alloc(TEXT_SIZE);
    await this.call(name, ...args, out, TEXT_SIZE);
    return textOf(out);
  }

  /** Gives `use` the address of a C string, for a field of a struct. It is valid until `use` has settled. */
  async withString<T>(text: string, use: (address: bigint) => Promise<T>): Promise<T> {
    const bytes = Buffer.from(`${text}\0`);
    const memory: unknown = koffi.alloc('uint8_t', bytes.length);
    try {
      koffi.encode(memory, 'uint8_t', bytes, bytes.length);
      return await use(koffi.address(memory));
    } finally {
      koffi.free(memory);
    }
  }

  #find(name: FunctionName): Foreign | undefined {
    if (!this.#functions.has(name)) {
      try {
        this.#functions.set(name, this.#library.func(name, 'int', PARAMETERS[name]));
      } catch {
        this.#functions.set(name, undefined);
      }
    }
    return this.#functions.get(name);
  }
}

function textOf(buffer: Buffer): string {
  const end = buffer.indexOf(0);
  return buffer.toString('utf8', 0, end < 0 ? undefined : end);
}

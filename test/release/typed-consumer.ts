// What a program that was written against release 0.1.0 relies on, taken from that release's .d.ts files.
// exports.test.ts compiles it against the built package. Never edit a line to make it compile.
import type { Logger as Pino } from 'pino';
import type { Registry } from 'prom-client';
import type { ZodType } from 'zod';
import type {
  containerIdOfName,
  podUidOfName,
  CgroupFs,
  Cgroups,
  CgroupsOptions,
  ContainerClues,
  ContainerPids,
  CpuSet,
  MAX_CPUS,
  readEffectiveCpuset,
  Cgroup,
  Controller,
  Hierarchy,
  IO_KEYS,
  IoKey,
  IoLimits,
  maxIoLimit,
  MIN_IO_LIMIT,
  readIoLimits,
  writeIoLimits,
  IoPressure,
  IoUsage,
  readIoPressure,
  readIoUsage,
  Mount,
  MountTable,
  readMounts,
} from 'kube-ration/cgroup';
import type { writeFileAtomic, CheckpointFormat, CheckpointStore, LockWait } from 'kube-ration/checkpoint';
import type {
  bareContainerId,
  Container,
  ContainerDetails,
  ContainerState,
  CriClient,
  CriOptions,
  LinuxResources,
  RuntimeVersion,
  criSocketPath,
  DEFAULT_CRI_ENDPOINTS,
  RuntimeFeatures,
  RuntimePod,
} from 'kube-ration/cri';
import type {
  ContainerChange,
  ContainerDevice,
  ContainerMount,
  Changes,
  ContainerSpec,
  HookController,
  Hook,
  HookContainer,
  HookContext,
  Hooks,
  HooksOptions,
  HooksStatus,
  hooksStatusSchema,
  DEFAULT_NRI_SOCKET,
} from 'kube-ration/hooks';
import type {
  EventRecorder,
  EventRecorderOptions,
  EventSubject,
  KubeEvent,
  KubeApiError,
  KubeClient,
  KubeClientOptions,
  KubeRequest,
  kubeletUid,
  metadataSchema,
  Pod,
  podHasEnded,
  podLabel,
  podSchema,
  watchNodePods,
  Watch,
  WatchOptions,
  WorkQueue,
  WorkQueueOptions,
} from 'kube-ration/kube';
import type {
  runAgentProcess,
  Backoff,
  backoffDelay,
  pause,
  coalesce,
  Reply,
  Route,
  LIMIT_STATES,
  LimitState,
  ListenAddress,
  parseListenAddress,
  LOG_LEVELS,
  LogLevel,
  createLogger,
  Logger,
  codeOf,
  ErrorCode,
  ignoring,
  messageOf,
  RationError,
  Readiness,
  ReadinessCheck,
  Service,
  ServiceOptions,
  AgentReport,
  AgentReports,
  askAgents,
} from 'kube-ration/service';

/** A program may read `Today` as it read `Released`. */
type Gives<Today, Released> = [Today, keyof Released] extends [Released, keyof Today] ? true : false;
/** A program may pass `Released` where `Today` is asked for, and each of its optional keys is still known. */
type Takes<Today, Released> = [Released, keyof Released] extends [Today, keyof Today] ? true : false;
type Holds<Check extends true> = Check;
/** For a type parameter. */
type Sample = { sample: string };

export type CgroupExports = [
  Holds<Gives<typeof containerIdOfName, (name: string) => string | undefined>>,
  Holds<Gives<typeof podUidOfName, (name: string) => string | undefined>>,
  Holds<Gives<typeof CgroupFs, new () => CgroupFs>>,
  Holds<
    Gives<
      CgroupFs,
      {
        read: (dir: string, file: string) => Promise<string>;
        procsOfLeaf: (dir: string) => string | undefined;
        write: (dir: string, file: string, line: string) => Promise<void>;
        exists: (path: string) => Promise<boolean>;
        children: (dir: string) => Promise<string[]>;
        subtree: (dir: string) => Promise<string[]>;
        watchChildren: (dir: string, onChange: () => void) => () => void;
      }
    >
  >,
  Holds<Gives<typeof Cgroups, { discover: (options?: CgroupsOptions) => Promise<Cgroups> }>>,
  Holds<
    Gives<
      Cgroups,
      {
        fs: CgroupFs;
        procRoot: string;
        hierarchies: readonly Hierarchy[];
        hierarchy: (controller?: Controller) => Hierarchy;
        ofPod: (uid: string, controller?: Controller) => Promise<Cgroup>;
        ofContainer: (container: ContainerClues, controller?: Controller) => Promise<Cgroup>;
        pids: (cgroup: Cgroup) => Promise<number[]>;
        hasProcesses: (cgroup: Cgroup) => Promise<boolean>;
        containerIdsOfPid: (pid: number) => Promise<string[]>;
      }
    >
  >,
  Holds<Takes<CgroupsOptions, { procRoot?: string; fs?: CgroupFs }>>,
  Holds<Takes<ContainerClues, { id: string; podUid?: string; pid?: number; cgroupsPath?: string }>>,
  Holds<Gives<typeof ContainerPids, new (cri: CriClient, cgroups: Cgroups) => ContainerPids>>,
  Holds<
    Gives<
      ContainerPids,
      {
        pidsOf: (reference: string) => Promise<number[]>;
        pidsOfAll: (containers?: readonly Container[]) => Promise<Map<string, number[] | Error>>;
        containersOf: (pids: Iterable<number>) => Promise<Map<number, Container | undefined>>;
      }
    >
  >,
  Holds<
    Gives<
      typeof CpuSet,
      {
        EMPTY: CpuSet;
        of: (ids: Iterable<number>) => CpuSet;
        union: (sets: Iterable<CpuSet>) => CpuSet;
        parse: (text: string) => CpuSet;
      }
    >
  >,
  Holds<
    Gives<
      CpuSet,
      {
        size: number;
        isEmpty: boolean;
        has: (id: number) => boolean;
        with: (other: CpuSet) => CpuSet;
        without: (other: CpuSet) => CpuSet;
        within: (other: CpuSet) => CpuSet;
        overlaps: (other: CpuSet) => boolean;
        contains: (other: CpuSet) => boolean;
        equals: (other: CpuSet) => boolean;
        first: (count: number) => CpuSet;
        [Symbol.iterator]: () => Iterator<number>;
        toString: () => string;
        toJSON: () => string;
      }
    >
  >,
  Holds<Gives<typeof MAX_CPUS, number>>,
  Holds<
    Gives<
      typeof readEffectiveCpuset,
      (fs: CgroupFs, cgroup: Cgroup, what: 'cpus' | 'mems') => Promise<CpuSet>
    >
  >,
  Holds<Gives<Cgroup, { hierarchy: Hierarchy; dir: string }>>,
  Holds<Takes<Cgroup, { hierarchy: Hierarchy; dir: string }>>,
  Holds<Gives<Controller, 'pids' | 'memory' | 'cpu' | 'cpuset' | 'io'>>,
  Holds<Takes<Controller, 'pids' | 'memory' | 'cpu' | 'cpuset' | 'io'>>,
  Holds<Gives<Hierarchy, { version: 1 | 2; mountPoint: string; root: string; controllers: Controller[] }>>,
  Holds<Gives<typeof IO_KEYS, readonly ['read-bps', 'write-bps', 'read-iops', 'write-iops']>>,
  Holds<Gives<IoKey, 'read-bps' | 'write-bps' | 'read-iops' | 'write-iops'>>,
  Holds<Takes<IoKey, 'read-bps' | 'write-bps' | 'read-iops' | 'write-iops'>>,
  Holds<Gives<IoLimits, Partial<Record<IoKey, bigint>>>>,
  Holds<Takes<IoLimits, Partial<Record<IoKey, bigint>>>>,
  Holds<Gives<typeof maxIoLimit, (key: IoKey) => bigint>>,
  Holds<Gives<typeof MIN_IO_LIMIT, bigint>>,
  Holds<Gives<typeof readIoLimits, (fs: CgroupFs, cgroup: Cgroup) => Promise<Map<string, IoLimits>>>>,
  Holds<
    Gives<
      typeof writeIoLimits,
      (
        fs: CgroupFs,
        cgroup: Cgroup,
        device: string,
        changes: ReadonlyMap<IoKey, bigint | undefined>,
      ) => Promise<void>
    >
  >,
  Holds<Gives<IoPressure, { some: number; full: number }>>,
  Holds<Gives<IoUsage, { readBytes: number; writeBytes: number; reads: number; writes: number }>>,
  Holds<Gives<typeof readIoPressure, (fs: CgroupFs, cgroup: Cgroup) => Promise<IoPressure | undefined>>>,
  Holds<Gives<typeof readIoUsage, (fs: CgroupFs, cgroup: Cgroup) => Promise<Map<string, IoUsage>>>>,
  Holds<
    Gives<
      Mount,
      {
        id: number;
        parentId: number;
        device: string;
        root: string;
        mountPoint: string;
        fsType: string;
        source: string;
        superOptions: string[];
      }
    >
  >,
  Holds<Gives<typeof MountTable, new (procRoot?: string) => MountTable>>,
  Holds<Gives<MountTable, { read: () => readonly Mount[] }>>,
  Holds<Gives<typeof readMounts, (procRoot?: string) => Promise<Mount[]>>>,
];

export type CheckpointExports = [
  Holds<
    Gives<typeof writeFileAtomic, (path: string, content: string | Buffer, mode?: number) => Promise<void>>
  >,
  Holds<
    Takes<
      CheckpointFormat<Sample>,
      {
        kind: string;
        version: number;
        schema: ZodType<Sample>;
        fresh: () => Sample;
        migrations?: Readonly<Record<number, (data: unknown) => unknown>>;
      }
    >
  >,
  Holds<
    Gives<
      typeof CheckpointStore,
      { open: <T>(path: string, format: CheckpointFormat<T>, wait?: LockWait) => Promise<CheckpointStore<T>> }
    >
  >,
  Holds<
    Gives<
      CheckpointStore<Sample>,
      {
        path: string;
        value: Sample;
        update: (decide: (current: Sample) => Sample) => Promise<Sample>;
        close: () => Promise<void>;
      }
    >
  >,
  Holds<Takes<LockWait, { signal: AbortSignal; onWait?: () => void }>>,
];

export type CriExports = [
  Holds<Gives<typeof bareContainerId, (reference: string) => string>>,
  Holds<
    Gives<
      Container,
      {
        id: string;
        name: string;
        attempt: number;
        state: ContainerState;
        podUid: string;
        podName: string;
        podNamespace: string;
      }
    >
  >,
  Holds<Gives<ContainerDetails, Container & { pid?: number; cgroupsPath?: string }>>,
  Holds<Gives<ContainerState, 'created' | 'running' | 'exited' | 'unknown'>>,
  Holds<Takes<ContainerState, 'created' | 'running' | 'exited' | 'unknown'>>,
  Holds<Gives<typeof CriClient, new (options?: CriOptions) => CriClient>>,
  Holds<
    Gives<
      CriClient,
      {
        connection: symbol | undefined;
        version: () => Promise<RuntimeVersion>;
        features: () => Promise<RuntimeFeatures>;
        list: (options?: { state?: ContainerState; podUid?: string }) => Promise<Container[]>;
        listPods: () => Promise<RuntimePod[]>;
        inspect: (id: string) => Promise<ContainerDetails>;
        find: (reference: string) => Promise<Container>;
        updateResources: (id: string, linux: LinuxResources) => Promise<void>;
        close: () => void;
      }
    >
  >,
  Holds<Takes<CriOptions, { endpoint?: string; candidates?: readonly string[]; timeoutMs?: number }>>,
  Holds<
    Gives<
      LinuxResources,
      {
        cpuPeriod?: number;
        cpuQuota?: number;
        cpuShares?: number;
        cpusetCpus?: string;
        cpusetMems?: string;
        memoryLimitInBytes?: number;
        memorySwapLimitInBytes?: number;
        unified?: Record<string, string>;
      }
    >
  >,
  Holds<
    Takes<
      LinuxResources,
      {
        cpuPeriod?: number;
        cpuQuota?: number;
        cpuShares?: number;
        cpusetCpus?: string;
        cpusetMems?: string;
        memoryLimitInBytes?: number;
        memorySwapLimitInBytes?: number;
        unified?: Record<string, string>;
      }
    >
  >,
  Holds<Gives<RuntimeVersion, { endpoint: string; name: string; version: string }>>,
  Holds<Gives<typeof criSocketPath, (endpoint: string) => string>>,
  Holds<Gives<typeof DEFAULT_CRI_ENDPOINTS, readonly string[]>>,
  Holds<
    Gives<
      RuntimeFeatures,
      {
        cdi: boolean | undefined;
        cdiSpecDirs: string[] | undefined;
        defaultRuntime: { name: string; program: string | undefined } | undefined;
      }
    >
  >,
  Holds<
    Gives<
      RuntimePod,
      {
        uid: string;
        name: string;
        namespace: string;
        labels: Record<string, string>;
        annotations: Record<string, string>;
      }
    >
  >,
];

export type HooksExports = [
  Holds<
    Takes<
      ContainerChange,
      {
        args?: string[];
        env?: Record<string, string>;
        annotations?: Record<string, string>;
        mounts?: ContainerMount[];
        devices?: ContainerDevice[];
        resources?: LinuxResources;
      }
    >
  >,
  Holds<
    Takes<ContainerDevice, { path: string; type: 'b' | 'c'; major: number; minor: number; fileMode?: number }>
  >,
  Holds<Gives<ContainerMount, { destination: string; source: string; type?: string; options?: string[] }>>,
  Holds<Takes<ContainerMount, { destination: string; source: string; type?: string; options?: string[] }>>,
  Holds<Gives<Changes, { record: (containerId: string, change: ContainerChange) => void }>>,
  Holds<
    Gives<
      ContainerSpec,
      { args: string[]; env: string[]; annotations: Record<string, string>; mounts: ContainerMount[] }
    >
  >,
  Holds<
    Takes<
      HookController,
      {
        name: string;
        preCreate?: (
          container: HookContainer,
          context: HookContext & { spec: ContainerSpec },
        ) => void | Promise<void>;
        preStart?: Hook;
        postStart?: Hook;
        postUpdate?: Hook;
        postStop?: Hook;
        synchronize?: (containers: HookContainer[], context: HookContext) => void | Promise<void>;
        lostWithoutNri?: string;
      }
    >
  >,
  Holds<Takes<Hook, (container: HookContainer, context: HookContext) => void | Promise<void>>>,
  Holds<
    Gives<
      HookContainer,
      {
        id: string;
        name: string;
        state: 'created' | 'running' | 'stopped';
        pod: RuntimePod;
        pid?: number;
        cgroupsPath?: string;
        resources?: LinuxResources;
      }
    >
  >,
  Holds<Gives<HookContext, { changes: Changes; signal: AbortSignal }>>,
  Holds<Gives<typeof Hooks, new (options: HooksOptions) => Hooks>>,
  Holds<
    Gives<
      Hooks,
      {
        refresh: () => Promise<void>;
        register: (controller: HookController) => Changes;
        containers: () => HookContainer[];
        problem: string | undefined;
        status: () => HooksStatus;
        run: (signal: AbortSignal) => Promise<void>;
      }
    >
  >,
  Holds<
    Takes<
      HooksOptions,
      {
        name: string;
        index?: string;
        nriSocket?: string | undefined;
        cri: Pick<CriClient, 'list' | 'listPods' | 'updateResources' | 'version'>;
        log: Logger;
        pollMs?: number;
      }
    >
  >,
  Holds<
    Gives<
      HooksStatus,
      {
        transport: 'cri' | 'nri';
        reason: string | null;
        lost: string[];
        pending: { containerId: string; problem: string | null }[];
      }
    >
  >,
  Holds<Gives<typeof hooksStatusSchema, { parse: (data: unknown) => HooksStatus }>>,
  Holds<Gives<typeof DEFAULT_NRI_SOCKET, string>>,
];

export type KubeExports = [
  Holds<Gives<typeof EventRecorder, new (options: EventRecorderOptions) => EventRecorder>>,
  Holds<
    Gives<
      EventRecorder,
      { record: (eventSubject: EventSubject, kubeEvent: KubeEvent) => void; stop: () => Promise<void> }
    >
  >,
  Holds<
    Takes<EventRecorderOptions, { client: KubeClient; component: string; nodeName: string; log: Logger }>
  >,
  Holds<Takes<EventSubject, { kind: 'Pod' | 'Node'; namespace: string; name: string; uid: string }>>,
  Holds<Takes<KubeEvent, { type: 'Normal' | 'Warning'; reason: string; message: string }>>,
  Holds<Gives<typeof KubeApiError, new (status: number, message: string) => KubeApiError>>,
  Holds<Gives<KubeApiError, RationError & { status: number; name: string }>>,
  Holds<Gives<typeof KubeClient, new (options?: KubeClientOptions) => KubeClient>>,
  Holds<
    Gives<
      KubeClient,
      {
        request: (method: string, path: string, request?: KubeRequest) => Promise<unknown>;
        stream: (path: string, request?: KubeRequest) => AsyncGenerator;
        close: () => void;
      }
    >
  >,
  Holds<Takes<KubeClientOptions, { kubeconfig?: string; timeoutMs?: number }>>,
  Holds<
    Takes<
      KubeRequest,
      { query?: Record<string, string | undefined>; body?: unknown; signal?: AbortSignal; timeoutMs?: number }
    >
  >,
  Holds<Gives<typeof kubeletUid, (options: Pick<Pod, 'metadata'>) => string>>,
  Holds<Gives<typeof metadataSchema, { parse: (data: unknown) => Pod['metadata'] }>>,
  Holds<
    Gives<
      Pod,
      {
        metadata: {
          uid: string;
          name: string;
          namespace: string;
          annotations: Record<string, string>;
          ownerReferences: { kind: string; uid: string }[];
          deletionTimestamp?: string | null;
        };
        spec: {
          containers: {
            name: string;
            resources: { limits: Record<string, string>; requests: Record<string, string> };
            volumeMounts: { name: string }[];
            volumeDevices: { name: string }[];
            restartPolicy?: string;
          }[];
          initContainers: {
            name: string;
            resources: { limits: Record<string, string>; requests: Record<string, string> };
            volumeMounts: { name: string }[];
            volumeDevices: { name: string }[];
            restartPolicy?: string;
          }[];
          ephemeralContainers: {
            name: string;
            resources: { limits: Record<string, string>; requests: Record<string, string> };
            volumeMounts: { name: string }[];
            volumeDevices: { name: string }[];
            restartPolicy?: string;
          }[];
          volumes: {
            name: string;
            persistentVolumeClaim?: { claimName: string };
            ephemeral?: Record<string, never>;
            csi?: { driver: string; volumeAttributes: Record<string, string> };
          }[];
        };
        status: {
          phase: string;
          containerStatuses: {
            name: string;
            state: { running?: Record<string, never>; terminated?: Record<string, never> };
            containerID?: string;
            allocatedResources?: { cpu?: string };
          }[];
          initContainerStatuses: {
            name: string;
            state: { running?: Record<string, never>; terminated?: Record<string, never> };
            containerID?: string;
            allocatedResources?: { cpu?: string };
          }[];
          ephemeralContainerStatuses: {
            name: string;
            state: { running?: Record<string, never>; terminated?: Record<string, never> };
            containerID?: string;
            allocatedResources?: { cpu?: string };
          }[];
        };
      }
    >
  >,
  Holds<Gives<typeof podHasEnded, (options: { status: { phase: string } }) => boolean>>,
  Holds<Gives<typeof podLabel, (options: Pod) => string>>,
  Holds<Gives<typeof podSchema, { parse: (data: unknown) => Pod }>>,
  Holds<
    Gives<
      typeof watchNodePods,
      (nodeName: string, options: Omit<WatchOptions<Pod>, 'path' | 'fieldSelector' | 'schema'>) => Watch<Pod>
    >
  >,
  Holds<Gives<typeof Watch, new <T>(options: WatchOptions<T>) => Watch<T>>>,
  Holds<
    Gives<
      Watch<Sample>,
      {
        synced: boolean;
        problem: string | undefined;
        current: boolean;
        size: number;
        get: (uid: string) => Sample | undefined;
        values: () => Sample[];
        run: (signal: AbortSignal) => Promise<void>;
      }
    >
  >,
  Holds<
    Takes<
      WatchOptions<Sample>,
      {
        client: KubeClient;
        path: string;
        fieldSelector?: string;
        schema: ZodType<Sample>;
        log: Logger;
        onChange?: (uid: string, current: Sample | undefined, previous: Sample | undefined) => void;
        onSync?: () => void;
        onProblem?: (error: unknown) => void;
        pageSize?: number;
        stallMs?: number;
        backoff?: Backoff;
      }
    >
  >,
  Holds<Gives<typeof WorkQueue, new <K>(options: WorkQueueOptions<K>) => WorkQueue<K>>>,
  Holds<
    Gives<
      WorkQueue<Sample>,
      { add: (key: Sample) => void; idle: () => Promise<void>; stop: () => Promise<void> }
    >
  >,
  Holds<
    Takes<
      WorkQueueOptions<Sample>,
      {
        work: (key: Sample) => Promise<'retry' | 'done'>;
        onError: (key: Sample, error: unknown) => void;
        concurrency?: number;
        backoff?: Backoff;
      }
    >
  >,
];

export type ServiceExports = [
  Holds<
    Gives<
      typeof runAgentProcess,
      (options: ServiceOptions, start: (service: Service) => Promise<unknown>) => Promise<void>
    >
  >,
  Holds<Takes<Backoff, { initialMs: number; maxMs: number }>>,
  Holds<Gives<typeof backoffDelay, (options: Backoff, failures: number) => number>>,
  Holds<Gives<typeof pause, (ms: number, signal: AbortSignal) => Promise<void>>>,
  Holds<Gives<typeof coalesce, <T>(task: () => Promise<T>) => () => Promise<T>>>,
  Holds<Takes<Reply, { status?: number; contentType?: string; body: string }>>,
  Holds<Takes<Route, () => Reply | Promise<Reply>>>,
  Holds<Gives<typeof LIMIT_STATES, readonly ['applied', 'pending', 'unsupported', 'invalid']>>,
  Holds<Gives<LimitState, 'pending' | 'applied' | 'unsupported' | 'invalid'>>,
  Holds<Takes<LimitState, 'pending' | 'applied' | 'unsupported' | 'invalid'>>,
  Holds<Gives<ListenAddress, { host?: string; port: number }>>,
  Holds<Takes<ListenAddress, { host?: string; port: number }>>,
  Holds<Gives<typeof parseListenAddress, (text: string) => ListenAddress>>,
  Holds<Gives<typeof LOG_LEVELS, readonly ['trace', 'debug', 'info', 'warn', 'error', 'silent']>>,
  Holds<Gives<LogLevel, 'trace' | 'debug' | 'info' | 'warn' | 'error' | 'silent'>>,
  Holds<Takes<LogLevel, 'trace' | 'debug' | 'info' | 'warn' | 'error' | 'silent'>>,
  Holds<Gives<typeof createLogger, (name: string, level?: LogLevel) => Logger>>,
  Holds<Gives<Logger, Pino>>,
  Holds<Gives<typeof codeOf, (error: unknown) => string | undefined>>,
  Holds<
    Takes<
      ErrorCode,
      | 'ambiguous'
      | 'corrupt'
      | 'invalid'
      | 'locked'
      | 'newer'
      | 'not-found'
      | 'unavailable'
      | 'unreadable'
      | 'unsupported'
    >
  >,
  Holds<Gives<typeof ignoring, (...codes: string[]) => (error: unknown) => undefined>>,
  Holds<Gives<typeof messageOf, (error: unknown) => string>>,
  Holds<
    Gives<typeof RationError, new (code: ErrorCode, message: string, options?: ErrorOptions) => RationError>
  >,
  Holds<Gives<RationError, Error & { code: ErrorCode; name: string }>>,
  Holds<Gives<typeof Readiness, new () => Readiness>>,
  Holds<
    Gives<
      Readiness,
      {
        follow: (name: string, check: ReadinessCheck) => void;
        set: (name: string, problem: string | undefined) => void;
        problems: () => string[];
      }
    >
  >,
  Holds<Takes<ReadinessCheck, () => string | undefined>>,
  Holds<Gives<typeof Service, { listen: (options: ServiceOptions) => Promise<Service> }>>,
  Holds<
    Gives<
      Service,
      {
        log: Logger;
        stateDir: string;
        instance: string;
        registry: Registry;
        readiness: Readiness;
        signal: AbortSignal;
        port: number | undefined;
        route: (path: string, route: Route) => void;
        onStop: (cleanup: () => unknown) => void;
        launch: (start: (service: Service) => Promise<unknown>) => Promise<void>;
        serveStatus: (status: () => unknown) => Promise<void>;
        interrupt: () => void;
        stop: () => Promise<void>;
      }
    >
  >,
  Holds<
    Takes<
      ServiceOptions,
      { agent: string; instance?: string; stateDir: string; listen: ListenAddress; log: Logger }
    >
  >,
  Holds<
    Gives<
      AgentReport,
      { agent: string; instance: string; ready: boolean; problems: string[]; status: unknown }
    >
  >,
  Holds<Gives<AgentReports, { agents: AgentReport[]; unreachable: { instance: string; problem: string }[] }>>,
  Holds<Gives<typeof askAgents, (stateDir: string, timeoutMs?: number) => Promise<AgentReports>>>,
];

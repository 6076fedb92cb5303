# The names that release 0.1.0 (commit 9a7014d) shows to users. Never edit a line to make a test pass: see README.md.

# What each entry point exports at run time. typed-consumer.ts has the types.
exports:
  cgroup:
    [
      CgroupFs,
      Cgroups,
      ContainerPids,
      CpuSet,
      IO_KEYS,
      MAX_CPUS,
      MIN_IO_LIMIT,
      MountTable,
      containerIdOfName,
      maxIoLimit,
      podUidOfName,
      readEffectiveCpuset,
      readIoLimits,
      readIoPressure,
      readIoUsage,
      readMounts,
      writeIoLimits,
    ]
  checkpoint: [CheckpointStore, writeFileAtomic]
  cri: [CriClient, DEFAULT_CRI_ENDPOINTS, bareContainerId, criSocketPath]
  hooks: [DEFAULT_NRI_SOCKET, Hooks, hooksStatusSchema]
  kube:
    [
      EventRecorder,
      KubeApiError,
      KubeClient,
      Watch,
      WorkQueue,
      kubeletUid,
      metadataSchema,
      podHasEnded,
      podLabel,
      podSchema,
      watchNodePods,
    ]
  service:
    [
      LIMIT_STATES,
      LOG_LEVELS,
      RationError,
      Readiness,
      Service,
      askAgents,
      backoffDelay,
      coalesce,
      codeOf,
      createLogger,
      ignoring,
      messageOf,
      parseListenAddress,
      pause,
      runAgentProcess,
    ]

# From --help.
commands:
  gpu:
    - ration gpu
    - '--node-name VALUE or $RATION_NODE_NAME'
    - '--node-name defaults to $NODE_NAME, else the host name'
    - '--kubeconfig VALUE or $RATION_KUBECONFIG'
    - '--kubelet-root VALUE or $RATION_KUBELET_ROOT'
    - '--kubelet-root defaults to /var/lib/kubelet'
    - '--cri-endpoint VALUE or $RATION_CRI_ENDPOINT'
    - '--cri-endpoint defaults to the first live one of containerd, CRI-O, k3s, cri-dockerd'
    - '--state-dir VALUE or $RATION_STATE_DIR'
    - '--state-dir defaults to /var/lib/kube-ration'
    - '--listen VALUE or $RATION_LISTEN'
    - '--listen defaults to :9461'
    - '--log-level VALUE or $RATION_LOG_LEVEL'
    - '--log-level defaults to info'
    - '--log-level takes trace'
    - '--log-level takes debug'
    - '--log-level takes info'
    - '--log-level takes warn'
    - '--log-level takes error'
    - '--log-level takes silent'
    - '--driver-root VALUE or $RATION_DRIVER_ROOT'
    - '--driver-root defaults to found'
    - '--cdi-dir VALUE or $RATION_CDI_DIR'
    - '--cdi-dir defaults to /var/run/cdi'
    - '--linker-hook [VALUE] or $RATION_LINKER_HOOK'
    - '--linker-hook defaults to true'
    - '--gpus VALUE or $RATION_GPUS'
    - '--gpus defaults to all'
    - '--min-share-memory VALUE or $RATION_MIN_SHARE_MEMORY'
    - '--min-share-memory defaults to 3, or 1 with --compat'
    - '--ignore-xids VALUE or $RATION_IGNORE_XIDS'
    - '--ignore-xids defaults to none'
    - '--recovery-seconds VALUE or $RATION_RECOVERY_SECONDS'
    - '--recovery-seconds defaults to 300'
    - '--sample-seconds VALUE or $RATION_SAMPLE_SECONDS'
    - '--sample-seconds defaults to 5'
    - '--cpu-policy VALUE or $RATION_CPU_POLICY'
    - '--cpu-policy defaults to off'
    - '--cpu-policy takes off'
    - '--cpu-policy takes exclusive'
    - '--reserved-cpus VALUE or $RATION_RESERVED_CPUS'
    - '--reserved-cpus defaults to 0'
    - '--nri-socket VALUE or $RATION_NRI_SOCKET'
    - '--nri-socket defaults to /var/run/nri/nri.sock'
    - '--compat VALUE or $RATION_COMPAT'
    - '--compat takes gpu-manager'
    - '--stand-in [VALUE] or $RATION_STAND_IN'
    - '--stand-in defaults to true'
    - '--headroom VALUE or $RATION_HEADROOM'
    - '--headroom defaults to 256Mi'
    - '--context-memory VALUE or $RATION_CONTEXT_MEMORY'
    - '--context-memory defaults to 518Mi, or 0 with --compat'
    - '--on-overuse VALUE or $RATION_ON_OVERUSE'
    # Its default was report. CHANGELOG.md has the change.
    - '--on-overuse takes report'
    - '--on-overuse takes kill'
    - '--overuse-seconds VALUE or $RATION_OVERUSE_SECONDS'
    - '--overuse-seconds defaults to 30'
    - '--query-addr VALUE or $RATION_QUERY_ADDR'
    - '--query-addr defaults to all interfaces'
    - '--query-port VALUE or $RATION_QUERY_PORT'
    - '--query-port defaults to 5678'
    - '--share-mode [VALUE] or $RATION_SHARE_MODE'
    - '--share-mode defaults to true'
    - '--node-labels VALUE or $RATION_NODE_LABELS'
    - '--runtime-request-timeout VALUE or $RATION_RUNTIME_REQUEST_TIMEOUT'
    - '--runtime-request-timeout defaults to 5s'
    - '--hostname-override VALUE or $RATION_HOSTNAME_OVERRIDE'
    - '--device-plugin-path VALUE or $RATION_DEVICE_PLUGIN_PATH'
    - '--container-runtime-endpoint VALUE or $RATION_CONTAINER_RUNTIME_ENDPOINT'
    - '--sample-period VALUE or $RATION_SAMPLE_PERIOD'
    - '-v, --v VALUE'
  blkio:
    - ration blkio
    - '--node-name VALUE or $RATION_NODE_NAME'
    - '--node-name defaults to $NODE_NAME, else the host name'
    - '--kubeconfig VALUE or $RATION_KUBECONFIG'
    - '--kubelet-root VALUE or $RATION_KUBELET_ROOT'
    - '--kubelet-root defaults to /var/lib/kubelet'
    - '--cri-endpoint VALUE or $RATION_CRI_ENDPOINT'
    - '--cri-endpoint defaults to the first live one of containerd, CRI-O, k3s, cri-dockerd'
    - '--state-dir VALUE or $RATION_STATE_DIR'
    - '--state-dir defaults to /var/lib/kube-ration'
    - '--listen VALUE or $RATION_LISTEN'
    - '--listen defaults to :9462'
    - '--log-level VALUE or $RATION_LOG_LEVEL'
    - '--log-level defaults to info'
    - '--log-level takes trace'
    - '--log-level takes debug'
    - '--log-level takes info'
    - '--log-level takes warn'
    - '--log-level takes error'
    - '--log-level takes silent'
    - '--driver VALUE or $RATION_DRIVER'
    - '--driver defaults to all'
    - '--min-bps VALUE or $RATION_MIN_BPS'
    - '--min-bps defaults to 1Mi'
    - '--min-iops VALUE or $RATION_MIN_IOPS'
    - '--min-iops defaults to 100'
    - '--lift-terminating [VALUE] or $RATION_LIFT_TERMINATING'
    - '--lift-terminating defaults to false'
    - '--resync-seconds VALUE or $RATION_RESYNC_SECONDS'
    - '--resync-seconds defaults to 60'
    - '--nri-socket VALUE or $RATION_NRI_SOCKET'
    - '--nri-socket defaults to /var/run/nri/nri.sock'
  monitor:
    - ration monitor
    - '--kubeconfig VALUE or $RATION_KUBECONFIG'
    - '--listen VALUE or $RATION_LISTEN'
    - '--listen defaults to :9463'
    - '--log-level VALUE or $RATION_LOG_LEVEL'
    - '--log-level defaults to info'
    - '--log-level takes trace'
    - '--log-level takes debug'
    - '--log-level takes info'
    - '--log-level takes warn'
    - '--log-level takes error'
    - '--log-level takes silent'
    - '--leader-elect [VALUE] or $RATION_LEADER_ELECT'
    - '--leader-elect defaults to true'
    - '--lease-namespace VALUE or $RATION_LEASE_NAMESPACE'
    - '--lease-namespace defaults to $POD_NAMESPACE, else default'
    - '--lease-seconds VALUE or $RATION_LEASE_SECONDS'
    - '--lease-seconds defaults to 15'
    - '--recheck-seconds VALUE or $RATION_RECHECK_SECONDS'
    - '--recheck-seconds defaults to 30'
    - '--report-timeout-seconds VALUE or $RATION_REPORT_TIMEOUT_SECONDS'
    - '--report-timeout-seconds defaults to 300'
    - '--extender-listen VALUE or $RATION_EXTENDER_LISTEN'
    - '--extender-listen defaults to off'
    - '--extender-bind [VALUE] or $RATION_EXTENDER_BIND'
    - '--extender-bind defaults to false'
    - '--extender-tls-dir VALUE or $RATION_EXTENDER_TLS_DIR'
    - '--extender-wait-seconds VALUE or $RATION_EXTENDER_WAIT_SECONDS'
    - '--extender-wait-seconds defaults to 1'
    - '--advertise-address VALUE or $RATION_ADVERTISE_ADDRESS'
    - '--evict-unfit [VALUE] or $RATION_EVICT_UNFIT'
    - '--evict-unfit defaults to false'
    - '--evict-after-seconds VALUE or $RATION_EVICT_AFTER_SECONDS'
    - '--evict-after-seconds defaults to 300'
    - '--evict-interval-seconds VALUE or $RATION_EVICT_INTERVAL_SECONDS'
    - '--evict-interval-seconds defaults to 60'
  status:
    - ration status
    - '--state-dir VALUE or $RATION_STATE_DIR'
    - '--state-dir defaults to /var/lib/kube-ration'
    - '--cluster [VALUE] or $RATION_CLUSTER'
    - '--cluster defaults to false'
    - '--kubeconfig VALUE or $RATION_KUBECONFIG'
    - '--kubeconfig defaults to $KUBECONFIG, else in-cluster, else ~/.kube/config'
    - '-o, --output VALUE or $RATION_OUTPUT'
    - '--output defaults to table'
    - '--output takes table'
    - '--output takes json'
  doctor:
    - ration doctor
    - '--node-name VALUE or $RATION_NODE_NAME'
    - '--node-name defaults to $NODE_NAME, else the host name'
    - '--kubeconfig VALUE or $RATION_KUBECONFIG'
    - '--kubelet-root VALUE or $RATION_KUBELET_ROOT'
    - '--kubelet-root defaults to /var/lib/kubelet'
    - '--cri-endpoint VALUE or $RATION_CRI_ENDPOINT'
    - '--cri-endpoint defaults to the first live one of containerd, CRI-O, k3s, cri-dockerd'
    - '--state-dir VALUE or $RATION_STATE_DIR'
    - '--state-dir defaults to /var/lib/kube-ration'
    - '--driver-root VALUE or $RATION_DRIVER_ROOT'
    - '--driver-root defaults to found'
    - '--cdi-dir VALUE or $RATION_CDI_DIR'
    - '--cdi-dir defaults to /var/run/cdi'
    - '--nri-socket VALUE or $RATION_NRI_SOCKET'
    - '--nri-socket defaults to /var/run/nri/nri.sock'
    - '--cpu-policy VALUE or $RATION_CPU_POLICY'
    - '--cpu-policy defaults to off'
    - '--cpu-policy takes off'
    - '--cpu-policy takes exclusive'
    - '--agent VALUE or $RATION_AGENT'
    - '--agent takes gpu'
    - '--agent takes blkio'
    - '-o, --output VALUE or $RATION_OUTPUT'
    - '--output defaults to table'
    - '--output takes table'
    - '--output takes json'
  pids:
    - ration pids <container-id>
    - '--cri-endpoint VALUE or $RATION_CRI_ENDPOINT'
    - '--cri-endpoint defaults to the first live one of containerd, CRI-O, k3s, cri-dockerd'
  cpu-state:
    - ration cpu-state <file>
    - '--import'
    - '--state-dir VALUE or $RATION_STATE_DIR'
    - '--state-dir defaults to /var/lib/kube-ration'
    - '--cri-endpoint VALUE or $RATION_CRI_ENDPOINT'
    - '--cri-endpoint defaults to the first live one of containerd, CRI-O, k3s, cri-dockerd'
    - '-o, --output VALUE or $RATION_OUTPUT'
    - '--output defaults to table'
    - '--output takes table'
    - '--output takes json'
  lift:
    - ration lift
    - '--node-name VALUE or $RATION_NODE_NAME'
    - '--node-name defaults to $NODE_NAME, else the host name'
    - '--kubeconfig VALUE or $RATION_KUBECONFIG'
    - '--kubelet-root VALUE or $RATION_KUBELET_ROOT'
    - '--kubelet-root defaults to /var/lib/kubelet'
    - '--cri-endpoint VALUE or $RATION_CRI_ENDPOINT'
    - '--cri-endpoint defaults to the first live one of containerd, CRI-O, k3s, cri-dockerd'
    - '--state-dir VALUE or $RATION_STATE_DIR'
    - '--state-dir defaults to /var/lib/kube-ration'
    - '--listen VALUE or $RATION_LISTEN'
    - '--listen defaults to :9461'
    - '--log-level VALUE or $RATION_LOG_LEVEL'
    - '--log-level defaults to info'
    - '--log-level takes trace'
    - '--log-level takes debug'
    - '--log-level takes info'
    - '--log-level takes warn'
    - '--log-level takes error'
    - '--log-level takes silent'
    - '--agent VALUE or $RATION_AGENT'
    - '--agent takes gpu'
    - '--agent takes blkio'
    - '--keep-running [VALUE] or $RATION_KEEP_RUNNING'
    - '--keep-running defaults to false'

# Accepted with --compat gpu-manager, and not shown by --help.
ignoredGpuManagerFlags:
  - '--driver'
  - '--extra-config'
  - '--volume-config'
  - '--virtual-manager-path'
  - '--checkpoint-path'
  - '--allocation-check-period'
  - '--cgroup-driver'
  - '--wait-timeout'
  - '--logtostderr'
  - '--alsologtostderr'
  - '--stderrthreshold'
  - '--vmodule'
  - '--log-dir'
  - '--log-file'
  - '--log-file-max-size'
  - '--add-dir-header'
  - '--skip-headers'
  - '--skip-log-headers'
  - '--log-backtrace-at'

metrics:
  gpu:
    - gauge ration_gpu_container_core_granted_percent{container,gpu,namespace,pod}
    - gauge ration_gpu_container_core_limit_percent{container,gpu,namespace,pod}
    - gauge ration_gpu_container_memory_granted_bytes{container,gpu,namespace,pod}
    - gauge ration_gpu_container_memory_used_bytes{container,gpu,namespace,pod}
    - gauge ration_gpu_container_overuse{container,gpu,kind,namespace,pod}
    - gauge ration_gpu_container_processes{container,gpu,namespace,pod}
    - gauge ration_gpu_container_utilization_percent{container,gpu,namespace,pod}
    - gauge ration_gpu_core_free_percent{gpu}
    - gauge ration_gpu_core_granted_percent{gpu}
    - gauge ration_gpu_healthy{gpu}
    - gauge ration_gpu_ignored_annotations{namespace,pod}
    - gauge ration_gpu_info{driver_version,gpu,index,model}
    - gauge ration_gpu_left_out{index,reason}
    - gauge ration_gpu_memory_capacity_bytes{gpu}
    - gauge ration_gpu_memory_free_bytes{gpu}
    - gauge ration_gpu_memory_granted_bytes{gpu}
    - gauge ration_gpu_memory_used_bytes{gpu}
    - counter ration_gpu_node_report_writes_total{outcome}
    - counter ration_gpu_overuse_kills_total{}
    - gauge ration_gpu_power_watts{gpu}
    - gauge ration_gpu_registered{resource}
    - gauge ration_gpu_share_state{namespace,pod,reason,state}
    - gauge ration_gpu_temperature_celsius{gpu}
    - gauge ration_gpu_unshared_memory_used_bytes{gpu}
    - gauge ration_gpu_unshared_processes{gpu}
    - gauge ration_gpu_utilization_percent{gpu}
    - counter ration_gpu_xid_errors_total{gpu,xid}
    - gauge ration_cpu_container_pinned_cpus{container,cpus,namespace,numa_nodes,pod}
    - gauge ration_cpu_container_stray{container,namespace,pod}
    - gauge ration_cpu_default_cpus{cpus}
    - gauge ration_cpu_free_cpus{numa_node}
    - gauge ration_cpu_hooks_info{transport}
    - gauge ration_cpu_pin_state{namespace,pod,reason,state}
    - counter ration_cpu_repairs_total{}
  blkio:
    - counter ration_blkio_bytes_total{device,direction,namespace,pod,volume}
    - counter ration_blkio_drift_repairs_total{}
    - gauge ration_blkio_limit_bytes_per_second{device,direction,namespace,pod,volume}
    - gauge ration_blkio_limit_operations_per_second{device,direction,namespace,pod,volume}
    - gauge ration_blkio_limit_state{key,namespace,pod,reason,state,volume}
    - counter ration_blkio_operations_total{device,direction,namespace,pod,volume}
    - counter ration_blkio_pressure_seconds_total{kind,namespace,pod}
  monitor:
    - gauge ration_monitor_anomalies{node,reason}
    - counter ration_monitor_bindings_total{outcome}
    - gauge ration_monitor_cached_objects{kind}
    - counter ration_monitor_evictions_total{outcome}
    - histogram ration_monitor_extender_seconds{verb}
    - gauge ration_monitor_leader{}
    - histogram ration_monitor_report_lag_seconds{}
    - counter ration_monitor_report_timeouts_total{}
    - gauge ration_monitor_reservations{}
  gpuManager:
    - gauge container_gpu_utilization{container_name,gpu,namespace,node,pod_name}
    - gauge container_gpu_memory_total{container_name,gpu_memory,namespace,node,pod_name}
    - gauge container_request_gpu_utilization{container_name,namespace,node,pod_name,req_of_gpu}
    - gauge container_request_gpu_memory{container_name,namespace,node,pod_name,req_of_gpu_memory}

events:
  gpu:
    - Normal GpuShareGranted on Pod
    - Warning GpuShareRefused on Pod
    - Warning GpuAnnotationIgnored on Pod
    - Warning GpuUnhealthy on Node
    - Warning GpuUnhealthy on Pod
    - Normal GpuRecovered on Node
    - Normal GpuRecovered on Pod
    - Warning GpuUsedWithoutShare on Node
    - Warning GpuMemoryOveruse on Pod
    - Warning GpuComputeOveruse on Pod
    - Warning GpuStandInBypassed on Pod
    - Warning GpuProcessKilled on Pod
    - Warning GpuKillFailed on Pod
    - Normal CpusPinned on Pod
    - Warning CpusNotPinned on Pod
    - Warning CpusRevoked on Pod
    - Warning CpuAnnotationIgnored on Pod
  blkio:
    - Normal IoLimitApplied on Pod
    - Normal IoLimitLifted on Pod
    - Warning IoLimitInvalid on Pod
    - Warning IoLimitUnsupported on Pod
    - Warning IoLimitPending on Pod
  monitor:
    - Warning GpuShareEvicted on Pod
    - Warning NumaExclusiveShared on Node
    - Warning ZoneCpuMismatch on Node
    - Warning ZoneMemoryExceedsNode on Node
    - Warning ZoneOverallocated on Node
    - Warning GpuOverallocated on Node
    - Warning AllocationWithoutPod on Node
    - Warning PodNotReported on Node
    - Warning ReportWithoutNode on Node
    - Warning ReportMalformed on Node
    - Normal AnomalyMended on Node

# A state and its reason, in the status and in the labels of metrics.
conditions:
  share:
    - applied Granted
    - invalid InvalidCore
    - invalid CoreWithoutMemory
    - invalid MemoryWithoutCore
    - invalid TooLittleMemory
    - invalid InvalidAnnotation
    - unsupported NoMatchingGpu
    - unsupported TooLarge
    - pending NoRoom
    - pending GpuUnhealthy
  cpus:
    - applied Pinned
    - pending WaitingForGpu
    - pending NotApplied
    - invalid InvalidAnnotation
    - invalid NoCpuRequest
    - invalid NoGpu
  blkio:
    - applied Applied
    - invalid BadValue
    - invalid UnknownKey
    - invalid UnknownVolume
    - unsupported NoBlockDevice
    - pending NotMounted
    - pending ClaimUnknown

# KEY and FILE are as in docs/reference.md. The tests of the GPU agent spell out its annotations.
ioAnnotations:
  onPod:
    - data.kube-ration.io/KEY
    - kube-ration.io/KEY
    - carina.storage.io/blkio.throttle.FILE_device
    - kubernetes.customized/blkio.throttle.FILE_device
  onClaim:
    - kube-ration.io/KEY
  onClass:
    - kube-ration.io/KEY
    - kube-ration.io/KEY-per-gib
    - kube-ration.io/max-KEY

# The keys of JSON, each with its type.
json:
  status:
    - agents[].agent string
    - agents[].instance string
    - agents[].problems[] string
    - unreachable[].instance string
    - unreachable[].problem string
    - agents[].ready boolean
  gpu:
    - driver.version string
    - driver.root string
    - enforced.memory boolean
    - enforced.compute boolean
    - resources[].name string
    - resources[].registered boolean
    - gpus[].index number
    - gpus[].uuid string
    - gpus[].model string
    - gpus[].busId string
    - gpus[].numaNode number
    - gpus[].healthy boolean
    - gpus[].fault string
    - gpus[].memoryBytes number
    - gpus[].reservedBytes number
    - gpus[].coreGranted number
    - gpus[].memoryGrantedBytes number
    - gpus[].coreFree number
    - gpus[].memoryFreeBytes number
    - gpus[].memoryUsedBytes number
    - gpus[].utilizationPercent number
    - gpus[].temperatureCelsius number
    - gpus[].powerWatts number
    - gpus[].usageProblem string
    - gpus[].bookings[].podUid string
    - gpus[].bookings[].core number
    - gpus[].bookings[].memoryBytes number
    - gpus[].tenants[].namespace string
    - gpus[].tenants[].pod string
    - gpus[].tenants[].podUid string
    - gpus[].tenants[].container string
    - gpus[].tenants[].role string
    - gpus[].tenants[].core number
    - gpus[].tenants[].coreLimit number
    - gpus[].tenants[].memoryGrantedBytes number
    - gpus[].tenants[].memoryUsedBytes number
    - gpus[].tenants[].utilizationPercent number
    - gpus[].tenants[].pids[] number
    - gpus[].tenants[].overuse[] string
    - gpus[].strangers[].pid number
    - gpus[].strangers[].memoryUsedBytes number
    - gpus[].strangers[].namespace string
    - gpus[].strangers[].pod string
    - gpus[].strangers[].container string
    - leftOut[].index number
    - leftOut[].uuid string
    - leftOut[].reason string
    - shares[].namespace string
    - shares[].pod string
    - shares[].podUid string
    - shares[].state string
    - shares[].reason string
    - shares[].message string
    - shares[].ignored[] string
    - cpus.policy string
    - cpus.pods[].namespace string
    - cpus.pods[].pod string
    - cpus.pods[].podUid string
    - cpus.pods[].state string
    - cpus.pods[].reason string
    - cpus.pods[].message string
    - cpus.pods[].pins[].container string
    - cpus.pods[].pins[].cpus string
    - cpus.pods[].pins[].count number
    - cpus.pods[].pins[].numaNodes string
    - cpus.pods[].pins[].numaExclusive boolean
    - cpus.exclusive.reservedCpus string
    - cpus.exclusive.defaultCpus string
    - cpus.exclusive.defaultCount number
    - cpus.exclusive.numaNodes[].id number
    - cpus.exclusive.numaNodes[].cpus string
    - cpus.exclusive.numaNodes[].freeCount number
    - cpus.exclusive.strays[].namespace string
    - cpus.exclusive.strays[].pod string
    - cpus.exclusive.strays[].container string
    - cpus.exclusive.strays[].problem string
    - cpus.exclusive.hooks.transport string
    - cpus.exclusive.hooks.reason string
    - cpus.exclusive.hooks.lost[] string
    - cpus.exclusive.hooks.pending[].containerId string
    - cpus.exclusive.hooks.pending[].problem string
  blkio:
    - cgroupVersion number
    - drivers[] string
    - caveats list
    - hooks.transport string
    - hooks.reason string
    - hooks.lost[] string
    - pods[].namespace string
    - pods[].name string
    - pods[].uid string
    - pods[].cgroups[] string
    - pods[].volumes[].state string
    - pods[].volumes[].reason string
    - pods[].volumes[].message string
    - pods[].volumes[].name string
    - pods[].volumes[].claim string
    - pods[].volumes[].driver string
    - pods[].volumes[].devices[] string
    - pods[].volumes[].notes[] string
    - pods[].volumes[].limits[].state string
    - pods[].volumes[].limits[].reason string
    - pods[].volumes[].limits[].message string
    - pods[].volumes[].limits[].key string
    - pods[].volumes[].limits[].wanted string
    - pods[].volumes[].limits[].actual string
    - pods[].volumes[].limits[].source string
    - pods[].problems[].state string
    - pods[].problems[].reason string
    - pods[].problems[].message string
  cluster:
    - nodes[].name string
    - nodes[].report string
    - nodes[].waiting[].consumer string
    - nodes[].waiting[].reason string
    - nodes[].anomalies[].reason string
    - nodes[].anomalies[].message string
    - nodes[].gpus[].uuid string
    - nodes[].gpus[].model string
    - nodes[].gpus[].fault string
    - nodes[].gpus[].allocations[].consumer string
    - nodes[].gpus[].index number
    - nodes[].gpus[].zone number
    - nodes[].gpus[].memoryBytes number
    - nodes[].gpus[].coreFree number
    - nodes[].gpus[].memoryFreeBytes number
    - nodes[].gpus[].allocations[].core number
    - nodes[].gpus[].allocations[].memoryBytes number
    - nodes[].gpus[].healthy boolean
  doctor:
    - ok boolean
    - checks[].check string
    - checks[].status string
    - checks[].detail string
    - checks[].fix string
  usage:
    - project string
    - user string
    - cluster string
    - stat.main.dev[].id string
    - stat.main.dev[].card_idx string
    - stat.main.dev[].gpu number
    - stat.main.dev[].mem number
    - stat.main.dev[].pids[] number
    - stat.main.dev[].device_mem number
    - spec.main.gpu number
    - spec.main.mem number
  nodeReport:
    - summary.gpus number
    - summary.healthyGpus number
    - summary.pods number
    - summary.waitingPods number
    - summary.freeCore number
    - summary.largestFreeCore number
    - summary.freeMemory string
    - rules.compat string
    - rules.minShareMemory number
    - rules.sharing boolean
    - waiting[].consumer string
    - waiting[].reason string
    - zones[].id number
    - zones[].capacity.cpu string
    - zones[].capacity.memory string
    - zones[].allocatable.cpu string
    - zones[].allocatable.memory string
    - zones[].allocations[].consumer string
    - zones[].allocations[].cpus string
    - zones[].allocations[].numaExclusive boolean
    - zones[].allocations[].requests.cpu string
    - zones[].allocations[].requests.memory string
    - zones[].gpus[].uuid string
    - zones[].gpus[].index number
    - zones[].gpus[].minor number
    - zones[].gpus[].model string
    - zones[].gpus[].memory string
    - zones[].gpus[].healthy boolean
    - zones[].gpus[].fault string
    - zones[].gpus[].zoneUnknown boolean
    - zones[].gpus[].allocations[].consumer string
    - zones[].gpus[].allocations[].core number
    - zones[].gpus[].allocations[].memory string

doctorChecks:
  [
    cgroups,
    io-controller,
    runtime,
    pids,
    cdi,
    cdi-folder,
    nri,
    default-runtime,
    kubelet-socket,
    kubelet-checkpoint,
    kubelet-cpus,
    kubelet-pods,
    rival-plugin,
    driver,
    state-folder,
    linker-hook,
    node,
    api-rights,
  ]

crd:
  group: kube-ration.io
  scope: Cluster
  names:
    kind: NodeReport
    listKind: NodeReportList
    plural: nodereports
    singular: nodereport
  version: v1alpha1
  columns:
    - GPUs .status.summary.gpus
    - Healthy .status.summary.healthyGpus
    - Pods .status.summary.pods
    - Waiting .status.summary.waitingPods
    - Free-Core .status.summary.freeCore
    - Largest-Free .status.summary.largestFreeCore
    - Free-Memory .status.summary.freeMemory
    - Compat .status.rules.compat
    - Age .metadata.creationTimestamp

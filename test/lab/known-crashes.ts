/**
 * The crashes that are provably another program's. One matches if its `program`, exit `status` and `log` (of that
 * start alone) all do, and with `emulated` only in an emulated VM. Add an entry only with the evidence for it.
 */
const KNOWN_CRASHES = [
  {
    // As kubelet starts, one goroutine writes its capacity map and another reads it, with no lock:
    // https://github.com/kubernetes/kubernetes/pull/119637. The first stack is that of the goroutine that failed.
    name: "kubelet's race on its capacity map",
    program: /^kubelet$/,
    status: 2,
    log: /^fatal error: concurrent map .*\n(?:[IWE]\d{4} .*\n|\n)*goroutine \d+.*\n(?:.+\n)*?\S*\/cm\.\(\*containerManagerImpl\)\.(?:Start|GetCapacity|GetNodeAllocatable\w*)\(/m,
  },
  {
    // It leaves the retry to its service manager. The soak starts it while containerd is down.
    name: 'kubelet started without its runtime',
    program: /^kubelet$/,
    status: 1,
    log: /"command failed" err="failed to run Kubelet: (?:validate service connection|.*rpc error: code = Unavailable).*\n$/,
  },
  {
    // The driver is JavaScript alone, so only Node or QEMU can cause a SIGSEGV in it.
    name: 'Node starting under emulation',
    program: /^CSI driver /,
    status: 139,
    log: /^$/,
    emulated: true,
  },
  {
    // The kernel puts a breakpoint (cc) on an instruction while it patches it, and QEMU's emulation may run that after
    // it is gone: https://github.com/ClangBuiltLinux/boot-utils/issues/111. The dump then has another byte before the
    // marked one. Only an oops before init starts counts, as the disks are still untouched.
    name: "QEMU running stale code of the guest's kernel",
    program: /^qemu$/,
    status: 0,
    log: /^\[.*\] Oops: int3: [^]*? PID: 1 Comm: swapper\/0 [^]*? Code: .* (?!cc)\w\w </,
  },
];

/** The name of the known crash that this one is, or undefined. */
export function knownCrash({ program, status, log, emulated }) {
  return KNOWN_CRASHES.find(
    (known) =>
      known.program.test(program) &&
      known.status === status &&
      known.log.test(log) &&
      (emulated || !known.emulated),
  )?.name;
}

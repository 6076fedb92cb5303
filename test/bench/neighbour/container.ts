import { podSlice } from '../../vm/pod-slice.ts';

const ENTER = `echo $$ >"$0/cgroup.procs" && exec nsenter "$@"`;

/**
 * A function that runs a shell script in a container's cgroup and namespaces, and gives its output. Under emulation
 * `kubectl exec` takes seconds of the CPUs that the load needs.
 */
export async function shellIn(vm, pod, name) {
  const { containerID } = pod.status.containerStatuses.find((each) => each.name === name);
  const uid = pod.spec.containers.find((each) => each.name === name).securityContext?.runAsUser ?? 0;
  const cgroup = `${podSlice(pod).dir}/cri-containerd-${containerID.split('//')[1]}.scope`;
  const [pid] = (await vm.read(`${cgroup}/cgroup.procs`)).split('\n');
  const flags = [
    `--target=${pid}`,
    '--mount',
    '--pid',
    '--ipc',
    '--net',
    `--setuid=${uid}`,
    `--setgid=${uid}`,
  ];
  return (script, ...args) =>
    vm.run([
      'sh',
      '-c',
      ENTER,
      cgroup,
      ...flags,
      '/bin/env',
      '-i',
      'PATH=/bin',
      'sh',
      '-ec',
      script,
      ...args,
    ]);
}

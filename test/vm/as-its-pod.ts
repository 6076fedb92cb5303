const NO_CAPABILITY = ['setpriv', '--bounding-set=-all', '--inh-caps=-all', '--no-new-privs'];

/**
 * Starts the sidecar as its pod runs on v2: with no capability, and in a cgroup namespace of its own, from which the
 * pods lie above the root.
 */
export async function startSidecarAsItsPod(vm, args) {
  const agent = await vm.startAgent('blkio', args);
  await agent.kill();
  agent.argv.unshift('unshare', '--cgroup', ...NO_CAPABILITY);
  return agent.start();
}

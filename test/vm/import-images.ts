import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { dyingWithUs, run } from '../lab/command.ts';

/** Its mounts and its containerd end with its namespaces. */
const SCRIPT = `
  mount --no-mtab --bind /dev "$0/dev"
  mount --no-mtab -t proc proc "$0/proc"
  mount --no-mtab -t tmpfs tmpfs "$0/run"
  printf 'version = 2\\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\\n' >"$0/run/import.toml"
  chroot "$0" /usr/bin/containerd --config /run/import.toml --log-level warn &
  until [ -S "$0/run/containerd/containerd.sock" ]; do kill -0 $!; sleep 0.1; done
  for archive; do chroot "$0" /usr/bin/ctr --namespace=k8s.io images import - <"$archive"; done
  kill $!
  wait $!`;

/**
 * Gives the archives in `folder` to the containerd of the guest whose disk is mounted at `root`. That containerd runs
 * here for it, since hashing and unpacking an image is slow under emulation.
 */
export function importImages(root, folder) {
  const archives = readdirSync(folder).map((file) => join(folder, file));
  const unshare = ['unshare', '--mount', '--pid', '--fork', '--kill-child'];
  return run(dyingWithUs([...unshare, 'sh', '-ec', SCRIPT, root, ...archives]));
}

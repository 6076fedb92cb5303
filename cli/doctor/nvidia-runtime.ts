import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import type { RuntimeVersion } from '../../shared/cri/index.js';
import { isOlder } from '../../shared/cri/version.js';
import type { KubeClient } from '../../shared/kube/index.js';
import type { NodeLayout } from '../../shared/node/layout.js';
import { readBounded } from '../../shared/service/bounded-read.js';
import { ok, type Outcome, warning } from './finding.js';

const NVIDIA = /nvidia/i;
const MAX_HOOK_BYTES = 2 ** 20;
/** CRI-O's default, and those that distributions and the GPU Operator add. */
const USUAL_HOOK_DIRS = ['/usr/share', '/etc', '/run'].map((dir) => `${dir}/containers/oci/hooks.d`);
/** By line, the first CRI-O that applies a CDI spec's variables after the image's. */
const CRIO_FIXED = ['1.31.11', '1.32.7', '1.33.3'];

const runtimeClass = z.object({ metadata: z.object({ name: z.string() }), handler: z.string() });

/** NVIDIA's toolkit gives a container the GPUs that its own NVIDIA_VISIBLE_DEVICES names. The default runtime has its own check. */
export async function checkNvidiaRuntime(layout: NodeLayout, api: () => KubeClient): Promise<Outcome> {
  const { cri } = layout;
  const [{ name }, { defaultRuntime }, { handlers, hookDirs }] = await Promise.all([
    cri.version(),
    cri.features(),
    cri.handlers(),
  ]);
  const nvidias = handlers
    .filter((each) => NVIDIA.test(`${each.name} ${each.program ?? ''}`))
    .map((each) => each.name);
  const classes = await listRuntimeClasses(api).catch(() => undefined);
  const hooks = name === 'cri-o' ? await findHooks(layout, hookDirs ?? USUAL_HOOK_DIRS) : [];
  const reported = NVIDIA.test(defaultRuntime?.program ?? defaultRuntime?.name ?? '') && defaultRuntime?.name;
  const found = [
    ...nvidias.filter((each) => each !== reported).map((each) => `the handler "${each}"`),
    ...(classes ?? [])
      .filter(({ handler }) => nvidias.includes(handler) || NVIDIA.test(handler))
      .map(({ metadata }) => `the RuntimeClass "${metadata.name}"`),
    ...hooks.map((path) => `the OCI hook ${path}`),
  ];
  if (found.length === 0)
    return ok(
      `no other handler or hook is NVIDIA's${classes ? ', and no RuntimeClass' : '; RuntimeClasses could not be listed'}`,
    );
  const fixes = [
    ...(found.length > hooks.length
      ? ["remove NVIDIA's handlers, or forbid them to tenants with the component restricted-runtimes"]
      : []),
    ...(hooks.length > 0 ? ['remove that hook, which applies to every container'] : []),
  ];
  return warning(`through ${found.join(', ')}, an ordinary pod can get every GPU`, fixes.join('; '));
}

export function checkCdiVariables({ name, version }: RuntimeVersion): Outcome {
  const line = /^v?(\d+\.\d+\.)/.exec(version)?.[1] ?? '';
  const fixed = CRIO_FIXED.find((each) => each.startsWith(line)) ?? CRIO_FIXED[0] ?? '';
  if (name !== 'cri-o' || !isOlder(version, fixed))
    return ok("a CDI spec's variables override the container's");
  return warning(
    `CRI-O ${version} lets a pod override NVIDIA_VISIBLE_DEVICES, so where NVIDIA's toolkit is installed, a share can get every GPU`,
    `upgrade to CRI-O ${CRIO_FIXED.join(', ')} or later`,
  );
}

async function listRuntimeClasses(api: () => KubeClient): Promise<z.infer<typeof runtimeClass>[]> {
  const classes: z.infer<typeof runtimeClass>[] = [];
  await api().list('/apis/node.k8s.io/v1/runtimeclasses', {}, (item) =>
    classes.push(runtimeClass.parse(item)),
  );
  return classes;
}

/** Gives the node's paths. */
async function findHooks(layout: NodeLayout, folders: readonly string[]): Promise<string[]> {
  const found = new Set<string>();
  for (const folder of folders) {
    for (const way of await layout.waysTo(folder)) {
      for (const name of (await readdir(way).catch(() => [])).filter((each) => each.endsWith('.json'))) {
        const hook = await readBounded(join(way, name), MAX_HOOK_BYTES).catch(() => '');
        if (NVIDIA.test(hook.toString())) found.add(join(folder, name));
      }
    }
  }
  return [...found];
}

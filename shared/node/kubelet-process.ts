import { readdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import * as z from 'zod';
import { readBounded } from '../service/bounded-read.js';
import { resolveUnder } from './host-path.js';
import { listenerAt } from './socket-listener.js';

const MAX_FILE_BYTES = 2 * 2 ** 20;

const text = z.string().min(1).optional().catch(undefined);
const configuration = z.object({ containerRuntimeEndpoint: text, cgroupDriver: text });
type Configuration = z.infer<typeof configuration>;

/** What the running kubelet's flags and files say. One that is part of another program, as in k3s, shows none of them. */
export interface KubeletProcess extends Configuration {
  readonly pid: number;
  /** The way into its view of the node's files. */
  readonly root: string;
  readonly rootDir: string | undefined;
}

/**
 * kubelet is whoever listens at its socket for device plugins: any pod can name a process `kubelet`. Undefined if it
 * does not run, or without hostPID. It never rejects.
 */
export async function findKubelet(pluginDir: string, procRoot: string): Promise<KubeletProcess | undefined> {
  const pid = (await listenerAt(join(pluginDir, 'kubelet.sock')))?.pid;
  if (pid === undefined) return undefined;
  const commandLine = await readBounded(`${procRoot}/${pid}/cmdline`, MAX_FILE_BYTES).catch(() => undefined);
  if (!commandLine) return undefined;
  const args = commandLine.toString().split('\0');
  const root = `${procRoot}/${pid}/root`;
  const files = await readConfiguration(root, pathIn(args, 'config'), pathIn(args, 'config-dir')).catch(
    (): Configuration => ({}),
  );
  return {
    ...{ pid, root, rootDir: pathIn(args, 'root-dir') },
    containerRuntimeEndpoint: flagIn(args, 'container-runtime-endpoint') ?? files.containerRuntimeEndpoint,
    cgroupDriver: flagIn(args, 'cgroup-driver') ?? files.cgroupDriver,
  };
}

/** As kubelet reads it: with `=` or as two words, with underscores for dashes, and the last one wins. */
function flagIn(args: readonly string[], name: string): string | undefined {
  const values = args.flatMap((arg, index) => {
    const [, flag, value] = /^--([\w-]+)(?:=(.*))?$/s.exec(arg) ?? [];
    return flag?.replaceAll('_', '-') === name ? (value ?? args[index + 1] ?? []) : [];
  });
  return text.parse(values.at(-1));
}

/** A relative path counts from a folder that kubelet may have left since. */
function pathIn(args: readonly string[], name: string): string | undefined {
  const path = flagIn(args, name);
  return path?.startsWith('/') ? resolve(path) : undefined;
}

/** The files in `--config-dir` override `--config`, in the order of their names. */
async function readConfiguration(root: string, file?: string, folder?: string): Promise<Configuration> {
  const reach = async (path: string): Promise<string> => join(root, await resolveUnder(root, path));
  const names = folder === undefined ? [] : await readdir(await reach(folder), { recursive: true });
  const dropIns = names.filter((name) => name.endsWith('.conf')).map((name) => join(folder ?? '', name));
  let merged: Configuration = {};
  for (const path of [file ?? [], dropIns.sort()].flat()) {
    const { load } = await import('js-yaml');
    const content = (await readBounded(await reach(path), MAX_FILE_BYTES)).toString();
    const { containerRuntimeEndpoint, cgroupDriver } = configuration.parse(
      load(content, { json: true }) ?? {},
    );
    merged = {
      containerRuntimeEndpoint: containerRuntimeEndpoint ?? merged.containerRuntimeEndpoint,
      cgroupDriver: cgroupDriver ?? merged.cgroupDriver,
    };
  }
  return merged;
}

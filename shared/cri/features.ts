import * as z from 'zod';
import { isOlder } from './version.js';

/**
 * What a runtime reports of its settings; undefined where it does not. Neither containerd nor CRI-O reports
 * whether NRI is on: only NRI's socket shows that.
 */
export interface RuntimeFeatures {
  /** Whether it gives containers the CDI devices that kubelet names. If not, it ignores them silently. */
  cdi: boolean | undefined;
  /** Where it looks for CDI specs, as it spells them: /var/run is usually a link to /run. */
  cdiSpecDirs: string[] | undefined;
  /** What runs a pod that has no RuntimeClass. */
  defaultRuntime: { name: string; program: string | undefined } | undefined;
}

/** The OCI runtimes that a RuntimeClass can name. */
export interface RuntimeHandlers {
  handlers: { name: string; program: string | undefined }[];
  /** The folders in which CRI-O looks for OCI hooks, if it says. */
  hookDirs: string[] | undefined;
}

const lenient = <T>(schema: z.ZodType<T>): z.ZodType<T | undefined> => schema.optional().catch(undefined);
const text = lenient(z.string().min(1));
const folders = lenient(z.array(z.string()));

const containerdConfig = z.object({
  enableCDI: lenient(z.boolean()),
  cdiSpecDirs: folders,
  containerd: lenient(
    z.object({
      defaultRuntimeName: text,
      runtimes: lenient(z.record(z.string(), z.object({ options: lenient(z.object({ BinaryName: text })) }))),
    }),
  ),
});

/** CRI-O shows this from 1.33 on. */
const crioConfig = z.object({
  crio: z.object({
    CDISpecDirs: folders,
    HooksDir: folders,
    DefaultRuntime: text,
    Runtimes: lenient(z.record(z.string(), z.object({ RuntimePath: text }))),
  }),
});

/** Takes a few fields from the verbose status, and drops the rest, which may hold registry passwords. */
export function readFeatures(
  { name, version }: { name: string; version: string },
  json: string | undefined,
): RuntimeFeatures {
  if (name === 'cri-o') {
    const { CDISpecDirs, DefaultRuntime, Runtimes } = crioConfig.safeParse(parse(json)).data?.crio ?? {};
    return {
      cdi: !isOlder(version, '1.28.0'),
      cdiSpecDirs: CDISpecDirs,
      defaultRuntime: DefaultRuntime
        ? { name: DefaultRuntime, program: Runtimes?.[DefaultRuntime]?.RuntimePath }
        : undefined,
    };
  }
  const config = name === 'containerd' ? containerdConfig.safeParse(parse(json)).data : undefined;
  const { defaultRuntimeName, runtimes } = config?.containerd ?? {};
  return {
    // containerd reads CRI's field for CDI devices from 1.7.2 on, and is dropping the switch in favour of on.
    cdi: config && !isOlder(version, '1.7.2') && config.enableCDI !== false,
    cdiSpecDirs: config?.cdiSpecDirs,
    defaultRuntime: defaultRuntimeName
      ? { name: defaultRuntimeName, program: runtimes?.[defaultRuntimeName]?.options?.BinaryName }
      : undefined,
  };
}

/** `names` are those that the status lists, from containerd 2 and CRI-O 1.30 on. Only its settings name their programs. */
export function readHandlers(names: readonly string[], json: string | undefined): RuntimeHandlers {
  const config = parse(json);
  const { Runtimes = {}, HooksDir } = crioConfig.safeParse(config).data?.crio ?? {};
  const runtimes = containerdConfig.safeParse(config).data?.containerd?.runtimes ?? {};
  const all = new Set([...names, ...Object.keys(Runtimes), ...Object.keys(runtimes)].filter(Boolean));
  return {
    handlers: [...all].map((name) => ({
      name,
      program: Runtimes[name]?.RuntimePath ?? runtimes[name]?.options?.BinaryName,
    })),
    hookDirs: HooksDir,
  };
}

/** Errors are dropped, because they quote their input. */
function parse(json: string | undefined): unknown {
  try {
    return JSON.parse(json ?? '');
  } catch {
    return undefined;
  }
}

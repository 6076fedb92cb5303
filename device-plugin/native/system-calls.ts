import { readdirSync } from 'node:fs';
import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import koffi, { type LibraryHandle } from 'koffi';

/** The C library's functions that Node lacks, or retries when a signal interrupts them. */
const SIGNATURES = {
  chmod: 'int chmod(const char *, uint32_t)',
  fallocate: 'int fallocate(int, int, int64_t, int64_t)',
  fcntl: 'int fcntl(int, int, void *)',
  lgetxattr: 'long lgetxattr(const char *, const char *, void *, size_t)',
  link: 'int link(const char *, const char *)',
  lsetxattr: 'int lsetxattr(const char *, const char *, void *, size_t, int)',
  mkdir: 'int mkdir(const char *, uint32_t)',
  mount: 'int mount(const char *, const char *, const char *, unsigned long, const char *)',
  open: 'int open(const char *, int, uint32_t)',
  rename: 'int rename(const char *, const char *)',
  rmdir: 'int rmdir(const char *)',
  siginterrupt: 'int siginterrupt(int, int)',
  syscall: 'long syscall(long, long, long, long)',
  umount2: 'int umount2(const char *, int)',
  unlink: 'int unlink(const char *)',
};
/** glibc has had a function for it only since 2.30. */
const SYS_TGKILL = process.arch === 'arm64' ? 131 : 234;
const INTERRUPT_MS = 20;
/** Node adds it to each of its own opens, and has no name for it. */
export const O_CLOEXEC = 0o2000000;

type Name = keyof typeof SIGNATURES;
type Argument = string | number | Buffer;
type Foreign = ReturnType<LibraryHandle['func']>;

const bound = new Map<Name, Foreign>();

function functionOf(name: Name): Foreign {
  const found = bound.get(name) ?? koffi.load(null).func(SIGNATURES[name]);
  bound.set(name, found);
  return found;
}

/** Throws an error like those of `node:fs`, with a `code`. */
export function systemCall(name: Name, ...args: Argument[]): number {
  const result = Number(functionOf(name)(...args));
  if (result < 0) throw errorOf(koffi.errno(), name, args);
  return result;
}

/** Runs on the thread pool. If the kernel makes it wait for another process, and not for a disk, it fails with `EINTR`. */
export function interruptibleCall(name: Name, ...args: Argument[]): Promise<number> {
  return callUntil({ aborted: true }, name, ...args);
}

/** As `interruptibleCall`, but it waits for as long as `signal` has not aborted. */
export async function callUntil(
  signal: Pick<AbortSignal, 'aborted'>,
  name: Name,
  ...args: Argument[]
): Promise<number> {
  const onSignal = (): undefined => undefined;
  const timer = setInterval(() => {
    if (!signal.aborted) return;
    if (!process.listeners('SIGURG').includes(onSignal)) process.on('SIGURG', onSignal);
    interruptThreads();
  }, INTERRUPT_MS);
  try {
    return await new Promise((resolve, reject) => {
      functionOf(name).async(...args, (error: unknown, result: unknown) => {
        if (error instanceof Error) reject(error);
        else if (Number(result) < 0) reject(errorOf(koffi.errno(), name, args));
        else resolve(Number(result));
      });
    });
  } finally {
    clearInterval(timer);
    process.off('SIGURG', onSignal);
  }
}

/** Nothing tells which thread has the call. The others retry theirs, and SIGURG has no effect of its own. */
function interruptThreads(): void {
  const { SIGURG } = constants.signals;
  functionOf('siginterrupt')(SIGURG, 1);
  for (const thread of readdirSync('/proc/self/task'))
    functionOf('syscall')(SYS_TGKILL, process.pid, Number(thread), SIGURG);
}

function errorOf(errno: number, name: Name, args: readonly Argument[]): Error {
  const known = Object.entries(constants.errno).find(([, value]) => value === errno)?.[0];
  const [code = `errno ${errno}`, text = 'failed'] = getSystemErrorMap().get(-errno) ?? [known];
  const paths = args.flatMap((arg) => (typeof arg === 'string' && arg.startsWith('/') ? ` '${arg}'` : []));
  return Object.assign(new Error(`${code}: ${text}, ${name}${paths.join(' ->')}`), { code });
}

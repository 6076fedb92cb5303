import { randomBytes } from 'node:crypto';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { watch } from 'chokidar';
import type { ResourceKind } from '../../shared/gpu/resources.js';
import { type Logger, messageOf } from '../../shared/service/index.js';

/** kubelet fails running pods if a plugin takes about a second to find its new socket. */
const POLL_MS = 200;
/** While inotify can be relied on, polling only stands behind it. Each waking shows in the agent's idle CPU. */
const CALM_POLL_MS = 2000;
const CALM_AFTER_MS = 15_000;
/** A socket appears when it is bound, a moment before it listens, and no event marks that. */
const SECOND_POLL_MS = 20;

/**
 * Tells a file from an earlier one at its path. Inode numbers are reused at once, so they are not enough. It is
 * polled, so it spares itself the thread pool. Whoever uses the file reports why it cannot be read.
 */
export function fileIdentity(path: string): string | undefined {
  try {
    const found = statSync(path, { bigint: true, throwIfNoEntry: false });
    return found && `${found.ino}:${found.ctimeNs}`;
  } catch (error) {
    return messageOf(error);
  }
}

/** Undefined if it is missing, or its filesystem cannot tell it from an earlier folder at its path. */
function folderIdentity(path: string): string | undefined {
  try {
    const { ino, birthtimeNs } = statSync(path, { bigint: true });
    return birthtimeNs > 0n ? `${ino}:${birthtimeNs}` : undefined;
  } catch {
    return undefined;
  }
}

export interface FolderHandlers {
  /** A socket may have come, gone or been replaced. */
  onSocketHint(): void;
  onCheckpointChange(): void;
}

/** The folder in which kubelet and its device plugins meet. */
export class PluginFolder {
  readonly path: string;
  readonly kubeletSocket: string;
  readonly checkpoint: string;

  constructor(path: string) {
    this.path = path;
    this.kubeletSocket = join(this.path, 'kubelet.sock');
    this.checkpoint = join(this.path, 'kubelet_internal_checkpoint');
  }

  /** A path that no registration has had. kubelet may refuse, until it restarts, one that it still holds. */
  newSocket(kind: ResourceKind): string {
    return join(this.path, `ration-gpu-${kind}.${randomBytes(4).toString('hex')}.sock`);
  }

  /** The one path of release 0.1.0, which takes no lock. */
  fixedSocket(kind: ResourceKind): string {
    return join(this.path, `ration-gpu-${kind}.sock`);
  }

  /** Those of any release and profile, live or not. Whoever uses the folder reports why it cannot be read. */
  sockets(kind: ResourceKind): string[] {
    try {
      const ours = new RegExp(`^ration-gpu-${kind}(\\.[\\da-f]+)?\\.sock$`);
      return readdirSync(this.path).flatMap((name) => (ours.test(name) ? join(this.path, name) : []));
    } catch {
      return [];
    }
  }

  /**
   * Calls the handlers until the returned function is called. Events are only hints: chokidar reports a
   * quickly replaced socket as a change or not at all, and inotify is lost with the folder. So it polls too.
   */
  watch(handlers: FolderHandlers, log: Logger): () => Promise<void> {
    let checkpoint: string | undefined;
    let watched = folderIdentity(this.path);
    let lastEventAt = performance.now();
    let timer: NodeJS.Timeout | undefined;
    const poll = (): void => {
      handlers.onSocketHint();
      const current = fileIdentity(this.checkpoint);
      if (current !== checkpoint) handlers.onCheckpointChange();
      checkpoint = current;
      // A folder's removal begins with events, and a registration that follows one may need retries.
      const isCalm =
        watched !== undefined &&
        watched === folderIdentity(this.path) &&
        performance.now() - lastEventAt > CALM_AFTER_MS;
      clearTimeout(timer);
      timer = setTimeout(poll, isCalm ? CALM_POLL_MS : POLL_MS);
    };

    const secondPoll = setTimeout(poll, SECOND_POLL_MS);
    const onEvent = (): void => {
      lastEventAt = performance.now();
      poll();
      secondPoll.refresh();
    };

    const watcher = watch(this.path, { depth: 0, atomic: false, ignoreInitial: true })
      .on('all', onEvent)
      .on('raw', onEvent)
      .on('error', (error) => {
        watched = undefined;
        log.debug({ reason: messageOf(error) }, `cannot watch ${this.path}; polling goes on`);
      });
    poll();
    return () => {
      clearTimeout(timer);
      clearTimeout(secondPoll);
      return watcher.close();
    };
  }
}

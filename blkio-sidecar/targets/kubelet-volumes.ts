import { readdir, readFile, readlink, realpath } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import * as z from 'zod';
import type { Mount } from '../../shared/cgroup/index.js';
import { coalesce, codeOf, ignoring, messageOf, RationError } from '../../shared/service/index.js';
import { blockDeviceAt, liesOnDevice } from './block-devices.js';
import { LiveMounts } from './live-mounts.js';

/** Captures the pod's UID, kubelet's volume plugin and the volume's folder. */
const VOLUME_PATH =
  /^([^/]+)\/volumes\/(?:kubernetes\.io~(csi)\/([^/]+)\/mount|(?!kubernetes\.io~csi\/)([^/]+)\/([^/]+))$/;
/** Where kubelet binds a raw device for a pod. Captures the plugin and the pod's UID. */
const RAW_DEVICE_PATH = /\/kubernetes\.io\/([^/]+)\/volumeDevices\/.+\/([^/]+)$/;
/** kubelet's volume plugin, by the source field of a PV that is not CSI. */
const PLUGINS = new Map([
  ['local', 'local-volume'],
  ...['nfs', 'iscsi', 'fc', 'rbd', 'cephfs', 'flexVolume'].map((name) => [name, name] as const),
]);
const SAFE_NAME = /^[a-z\d][\w.-]*$/i;

const volumeData = z.object({ driverName: z.string() });

/** A volume as kubelet's folder shows it. */
export interface MountedVolume {
  folder: string;
  /** `undefined` for a CSI volume whose driver kubelet has not noted. */
  driver: string | undefined;
}

interface KubeletMounts {
  root: string;
  all: ReadonlyMap<string, Mount>;
  /** See `podsFolder`. */
  pods: string;
  /** By `UID/plugin/folder`. */
  byVolume: Map<string, Mount>;
  /** The paths at which devices are bound, by `UID/kubernetes.io~plugin`. */
  rawDevices: Map<string, string[]>;
}

/** Where kubelet has put each pod's volumes. No filesystem volume is ever touched, so a dead one cannot hang us. */
export class KubeletVolumes {
  readonly #root: () => Promise<string>;
  readonly #live: LiveMounts;
  readonly #mounts = coalesce(() => this.#readMounts());
  #last: KubeletMounts | undefined;

  /** A function is asked at each use, since kubelet's root may be found later. */
  constructor(kubeletRoot: string | (() => Promise<string>), procRoot: string) {
    this.#root = typeof kubeletRoot === 'string' ? () => Promise.resolve(kubeletRoot) : kubeletRoot;
    this.#live = new LiveMounts(procRoot, 'self');
  }

  close(): void {
    this.#live.close();
  }

  /** kubelet's `pods` folder as mountinfo spells it: links resolved. */
  async podsFolder(): Promise<string> {
    const path = join(await this.#root(), 'pods');
    return realpath(path).catch((cause: unknown) => {
      const why = codeOf(cause) ?? messageOf(cause);
      throw new RationError('not-found', `cannot read ${path} (${why}): mount it, or set --kubelet-root`, {
        cause,
      });
    });
  }

  /** The UIDs of the pods that kubelet has a folder for. */
  async podUids(): Promise<string[]> {
    return readdir(await this.podsFolder());
  }

  /**
   * A folder that is not a mount point would stat as the node's own disk, so only mountinfo counts. So does the
   * plugin: a tenant names its inline volumes, and could name one after its PV.
   */
  async mountOf(podUid: string, driver: string, folder: string): Promise<Mount | undefined> {
    return (await this.#mounts()).byVolume.get(`${podUid}/${PLUGINS.get(driver) ?? 'csi'}/${folder}`);
  }

  /** What a driver has published where `mountOf` finds no mount: a folder, or a link to `target`. `path` counts from `pods`. */
  async unmountedEntryOf(
    podUid: string,
    driver: string,
    folder: string,
  ): Promise<{ path: string; target?: string } | undefined> {
    if (PLUGINS.has(driver) || !SAFE_NAME.test(podUid) || !SAFE_NAME.test(folder)) return undefined;
    const path = join('/', podUid, 'volumes/kubernetes.io~csi', folder, 'mount');
    const parent = join((await this.#mounts()).pods, dirname(path));
    // The listing has each entry's type, so that a mount that has just come is not touched either.
    const entries = await readdir(parent, { withFileTypes: true }).catch(ignoring('ENOENT'));
    const entry = entries?.find(({ name }) => name === 'mount');
    return (
      entry && {
        path,
        target: entry.isSymbolicLink() ? resolve(parent, await readlink(join(parent, 'mount'))) : undefined,
      }
    );
  }

  /** The mounts on which some of a pod's emptyDirs lie, or will. */
  async emptyDirMounts(podUid: string, names: readonly string[]): Promise<Mount[]> {
    const parent = join((await this.#mounts()).pods, podUid, 'volumes/kubernetes.io~empty-dir');
    return [...new Set(names.flatMap((name) => this.#live.under(join(parent, name)) ?? []))];
  }

  /** The `major:minor` of a raw block volume. See `PersistentVolume` for `mapFolder`. */
  async deviceOf(podUid: string, folder: string, mapFolder?: string): Promise<string | undefined> {
    if (!SAFE_NAME.test(podUid) || !SAFE_NAME.test(folder)) return undefined;
    const root = await this.#root();
    const links = join(root, 'pods', podUid, 'volumeDevices');
    const plugins = await namesIn(links);
    const { rawDevices } = await this.#mounts();
    const bound: string[] = [];
    for (const plugin of plugins) {
      const all = rawDevices.get(`${podUid}/${plugin}`) ?? [];
      const folders = all.length === 1 ? await namesIn(join(links, plugin)) : [];
      const isOnly = folders.length === 1 && folders[0] === folder;
      bound.push(
        ...all.filter(
          (path) =>
            isOnly || basename(dirname(path)) === mapFolder || path.endsWith(`/${folder}/dev/${podUid}`),
        ),
      );
    }
    // The pod's links come last: they may lead into /dev, and ours need not be the host's.
    const paths = [
      join(root, 'plugins/kubernetes.io/csi/volumeDevices/publish', folder, podUid),
      join(root, 'plugins/kubernetes.io~local-volume/volumeDevices', folder, podUid),
      ...bound,
      ...plugins.map((plugin) => join(links, plugin, folder)),
    ];
    for (const path of paths) {
      const device = await blockDeviceAt(path);
      if (device !== undefined) return device;
    }
    return undefined;
  }

  /** A pod's volumes that a throttle could reach, found without the API server. */
  async onDevices(podUid: string): Promise<MountedVolume[]> {
    if (!SAFE_NAME.test(podUid)) return [];
    const root = await this.#root();
    const pod = join(root, 'pods', podUid);
    const mounts = (await this.#mounts().catch(ignoring('not-found')))?.byVolume ?? [];
    const found: Promise<MountedVolume>[] = [];
    const add = (plugin: string, folder: string, csiData: string): void => {
      const [driver] = [...PLUGINS].find(([, name]) => name === plugin) ?? [];
      if (driver) found.push(Promise.resolve({ folder, driver }));
      else if (plugin === 'csi') found.push(driverIn(csiData).then((name) => ({ folder, driver: name })));
    };
    for (const [key, mount] of mounts) {
      const [uid, plugin = '', folder = ''] = key.split('/');
      if (uid === podUid && liesOnDevice(mount))
        add(plugin, folder, join(pod, 'volumes/kubernetes.io~csi', folder));
    }
    for (const plugin of await namesIn(join(pod, 'volumeDevices'))) {
      for (const folder of await namesIn(join(pod, 'volumeDevices', plugin))) {
        const data = join(root, 'plugins/kubernetes.io/csi/volumeDevices', folder, 'data');
        add(plugin.replace('kubernetes.io~', ''), folder, data);
      }
    }
    return Promise.all(found);
  }

  async #readMounts(): Promise<KubeletMounts> {
    const root = await this.#root();
    const all = this.#live.all();
    if (this.#last?.root === root && this.#last.all === all) return this.#last;
    const pods = await this.podsFolder();
    const found: KubeletMounts = { root, all, pods, byVolume: new Map(), rawDevices: new Map() };
    for (const [mountPoint, mount] of all) {
      if (mountPoint.startsWith(`${pods}/`)) {
        const [, uid, csi, csiFolder, other = '', folder = csiFolder] =
          VOLUME_PATH.exec(mountPoint.slice(pods.length + 1)) ?? [];
        // A FlexVolume's plugin bears its vendor's name.
        const plugin = csi ?? /^kubernetes\.io~(.+)/.exec(other)?.[1] ?? 'flexVolume';
        if (uid !== undefined) found.byVolume.set(`${uid}/${plugin}/${folder ?? ''}`, mount);
      } else {
        const [, plugin, uid = ''] = RAW_DEVICE_PATH.exec(mountPoint) ?? [];
        const key = `${uid}/kubernetes.io~${plugin ?? ''}`;
        if (plugin !== undefined)
          found.rawDevices.set(key, [...(found.rawDevices.get(key) ?? []), mountPoint]);
      }
    }
    return (this.#last = found);
  }
}

async function namesIn(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(ignoring('ENOENT'))) ?? [];
}

/** kubelet keeps this file beside a CSI volume's mount, not in it. */
async function driverIn(folder: string): Promise<string | undefined> {
  try {
    return volumeData.parse(JSON.parse(await readFile(join(folder, 'vol_data.json'), 'utf8'))).driverName;
  } catch {
    return undefined;
  }
}

import { readdir, readFile, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { type Mount, MountTable } from '../../shared/cgroup/index.js';
import { coalesce, codeOf, ignoring, messageOf, RationError } from '../../shared/service/index.js';
import { blockDeviceAt, liesOnDevice } from './block-devices.js';
import { MountChanges } from './mount-changes.js';

/** Captures the pod's UID, kubelet's volume plugin and the volume's folder. */
const VOLUME_PATH =
  /^([^/]+)\/volumes\/(?:kubernetes\.io~(csi)\/([^/]+)\/mount|(?!kubernetes\.io~csi\/)([^/]+)\/([^/]+))$/;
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

/** Where kubelet has put each pod's volumes. No filesystem volume is ever touched, so a dead one cannot hang us. */
export class KubeletVolumes {
  readonly #root: () => Promise<string>;
  readonly #table: MountTable;
  readonly #mounts = coalesce(() => this.#readMounts());
  readonly #changes: MountChanges;
  #last: { root: string; byVolume: Map<string, Mount> } | undefined;

  /** A function is asked at each use, since kubelet's root may be found later. */
  constructor(kubeletRoot: string | (() => Promise<string>), procRoot: string) {
    this.#root = typeof kubeletRoot === 'string' ? () => Promise.resolve(kubeletRoot) : kubeletRoot;
    this.#table = new MountTable(procRoot);
    this.#changes = new MountChanges(procRoot);
  }

  close(): void {
    this.#changes.close();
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
    return (await this.#mounts()).get(`${podUid}/${PLUGINS.get(driver) ?? 'csi'}/${folder}`);
  }

  /** The `major:minor` of a raw block volume. */
  async deviceOf(podUid: string, folder: string): Promise<string | undefined> {
    if (!SAFE_NAME.test(podUid) || !SAFE_NAME.test(folder)) return undefined;
    const root = await this.#root();
    const links = join(root, 'pods', podUid, 'volumeDevices');
    const plugins = await namesIn(links);
    // The pod's links come last: they may lead into /dev, and ours need not be the host's.
    const paths = [
      join(root, 'plugins/kubernetes.io/csi/volumeDevices/publish', folder, podUid),
      join(root, 'plugins/kubernetes.io~local-volume/volumeDevices', folder, podUid),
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
    const mounts = (await this.#mounts().catch(ignoring('not-found'))) ?? [];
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

  async #readMounts(): Promise<Map<string, Mount>> {
    const root = await this.#root();
    if (!this.#changes.take() && this.#last?.root === root) return this.#last.byVolume;
    this.#last = undefined;
    const pods = await this.podsFolder();
    const mounts = this.#table.read();
    const byVolume = new Map<string, Mount>();
    for (const mount of mounts) {
      if (!mount.mountPoint.startsWith(`${pods}/`)) continue;
      const [, uid, csi, csiFolder, other = '', folder = csiFolder] =
        VOLUME_PATH.exec(mount.mountPoint.slice(pods.length + 1)) ?? [];
      // A FlexVolume's plugin bears its vendor's name.
      const plugin = csi ?? /^kubernetes\.io~(.+)/.exec(other)?.[1] ?? 'flexVolume';
      if (uid !== undefined) byVolume.set(`${uid}/${plugin}/${folder ?? ''}`, mount);
    }
    this.#last = { root, byVolume };
    return byVolume;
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

import { join } from 'node:path';
import type { CgroupFs, Cgroups } from '../../shared/cgroup/index.js';
import {
  type IoCostFields,
  type IoCostFile,
  readIoCost,
  readIoWeights,
  writeIoCost,
  writeIoWeight,
} from '../../shared/cgroup/io-cost.js';
import { ignoring, RationError } from '../../shared/service/index.js';
import { type Condition, unsupported } from '../model/condition.js';
import { type CgroupNode, flatten } from './cgroup-tree.js';
import { USABLE } from './cost-model.js';
import type { OwnedDisk, Rates } from './disk-state.js';

/**
 * A fixed rate, with no latency target. The kernel then takes twice the larger latency as its period. With a shorter
 * one it overruns the disk whenever a light user pauses, and with a longer one a neighbour can burst for too long.
 * The odd latency marks the line as ours even if the state file is lost. It must be long too: while most requests take
 * longer, the kernel leaves its rate at 100% and does not bring it down to `max`.
 */
const QOS = {
  enable: '1',
  ctrl: 'user',
  rpct: '0.00',
  rlat: '100000',
  wpct: '0.00',
  wlat: '99946',
  min: (100 * USABLE).toFixed(2),
  max: (100 * USABLE).toFixed(2),
};
const UNSET = { model: { ctrl: 'auto' }, qos: { enable: '0', ctrl: 'auto' } };

/** `foreign` means that something else has turned io.cost on. */
export type CostUser = 'us' | 'foreign' | 'nobody';

export interface AppliedCost {
  /** All that the disk now has, by the root cgroup's file or by the cgroup of a weight. */
  values: Map<string, string>;
  /** Those of them that had to be written. */
  written: string[];
}

/** Writes and restores io.cost and weights, in the cgroup tree at `root`. */
export class CostControl {
  private constructor(
    readonly fs: CgroupFs,
    readonly root: string,
  ) {}

  /** The node's control, or why it has none. */
  static async of({ hierarchies, fs }: Cgroups): Promise<CostControl | Condition> {
    const tree = hierarchies.find(({ controllers }) => controllers.includes('io'));
    if (tree?.version === 1)
      return unsupported('CgroupV1', 'reservations need cgroup v2, and this node has cgroup v1');
    if (!tree) return unsupported('NoIoCost', 'no mounted cgroup tree has the io controller');
    if (await fs.exists(join(tree.mountPoint, 'io.cost.qos'))) return new CostControl(fs, tree.mountPoint);
    const causes = 'the kernel lacks CONFIG_BLK_CGROUP_IOCOST, or the node is itself a container';
    return unsupported('NoIoCost', `${tree.mountPoint} has no io.cost.qos: ${causes}`);
  }

  /** Who uses io.cost on each disk that has ever had it. */
  async users(): Promise<Map<string, CostUser>> {
    const lines = await readIoCost(this.fs, this.root, 'io.cost.qos');
    return new Map([...lines].map(([device, qos]) => [device, userOf(qos)]));
  }

  /** What `restore` needs to put the disk back as it is now. What is ours already counts as unset. */
  async find(device: string, tree: readonly CgroupNode[]): Promise<OwnedDisk['found']> {
    const [model, qos] = [await this.#read('io.cost.model', device), await this.#read('io.cost.qos', device)];
    if (!qos || userOf(qos) === 'us') return { ...UNSET, weights: [] };
    return {
      // Any figure in a written line makes it `ctrl=user`.
      model: model?.ctrl === 'user' ? model : UNSET.model,
      qos: qos.ctrl === 'user' ? qos : UNSET.qos,
      weights: flatten(tree).flatMap(({ path, weights }) => {
        const weight = weights.get(device);
        return weight === undefined ? [] : [{ cgroup: path, weight }];
      }),
    };
  }

  /** Writes what differs, and throws unless it reads back. */
  async apply(
    device: string,
    rates: Rates,
    tree: readonly CgroupNode[],
    weights: ReadonlyMap<string, number>,
  ): Promise<AppliedCost> {
    const model = modelFields(rates);
    // The model comes first, because it makes the disk take weights. io.cost is turned on once they are in place.
    const written = [
      ...(await this.#setCost('io.cost.model', device, model)),
      ...(await this.#setWeights(device, tree, weights)),
      ...(await this.#setCost('io.cost.qos', device, QOS)),
    ];
    const values = new Map([
      ['io.cost.model', JSON.stringify(model)],
      ['io.cost.qos', JSON.stringify(QOS)],
      ...[...weights].map(([path, weight]): [string, string] => [path, String(weight)]),
    ]);
    return { values, written };
  }

  /** If something else has turned io.cost on meanwhile, only our weights go. */
  async restore({ device, found }: OwnedDisk, tree: readonly CgroupNode[]): Promise<void> {
    const qos = await this.#read('io.cost.qos', device);
    // The disk was detached, or never written to.
    if (!qos) return;
    await this.#setWeights(device, tree, new Map(found.weights.map((each) => [each.cgroup, each.weight])));
    if (userOf(qos) === 'foreign') return;
    await this.#setCost('io.cost.qos', device, found.qos);
    await this.#setCost('io.cost.model', device, found.model);
  }

  async #read(file: IoCostFile, device: string): Promise<IoCostFields | undefined> {
    return (await readIoCost(this.fs, this.root, file)).get(device);
  }

  async #setCost(file: IoCostFile, device: string, fields: IoCostFields): Promise<string[]> {
    const isSet = async (): Promise<boolean> => {
      const actual = await this.#read(file, device);
      return Object.entries(fields).every(([name, value]) => actual?.[name] === value);
    };
    if (await isSet()) return [];
    await writeIoCost(this.fs, this.root, file, device, fields);
    if (!(await isSet())) throw notKept(join(this.root, file), device);
    return [file];
  }

  async #setWeights(
    device: string,
    tree: readonly CgroupNode[],
    wanted: ReadonlyMap<string, number>,
  ): Promise<string[]> {
    const written: string[] = [];
    for (const { path, weights } of flatten(tree)) {
      const [dir, weight] = [join(this.root, path), wanted.get(path)];
      if (weights.get(device) === weight) continue;
      try {
        await writeIoWeight(this.fs, dir, device, weight);
        const actual = await readIoWeights(this.fs, dir);
        if (actual.get(device) !== weight) throw notKept(join(dir, 'io.weight'), device);
        written.push(path);
      } catch (error) {
        // Cgroups come and go during a pass.
        if (await readIoWeights(this.fs, dir).catch(ignoring('not-found'))) throw error;
      }
    }
    return written;
  }
}

function userOf({ enable, ctrl, wlat }: IoCostFields): CostUser {
  if (ctrl === 'user' && wlat === QOS.wlat) return 'us';
  return enable === '1' ? 'foreign' : 'nobody';
}

/** To the kernel, a rate of 0 costs nothing. Nothing tells us that sequential IO is cheaper. */
function modelFields(rates: Rates): IoCostFields {
  const [riops, wiops] = [String(rates['read-iops'] ?? 0), String(rates['write-iops'] ?? 0)];
  return {
    ...{ ctrl: 'user', model: 'linear' },
    ...{ rbps: String(rates['read-bps'] ?? 0), rseqiops: riops, rrandiops: riops },
    ...{ wbps: String(rates['write-bps'] ?? 0), wseqiops: wiops, wrandiops: wiops },
  };
}

function notKept(path: string, device: string): RationError {
  return new RationError('unavailable', `${path} did not keep what was written for ${device}`);
}

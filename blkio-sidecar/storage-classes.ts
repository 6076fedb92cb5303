import { type KubeClient, Watch } from '../shared/kube/index.js';
import type { Logger } from '../shared/service/index.js';
import type { BlkioCheckpoint } from './checkpoint.js';
import { readClass } from './policy/shared-objects.js';
import { type StorageClass, storageClassSchema } from './targets/storage-objects.js';

interface StorageClassesOptions {
  client: KubeClient;
  log: Logger;
  checkpoint: BlkioCheckpoint;
  onChange: () => void;
  /** See `Watch.stale`. */
  onStale: () => void;
}

/** The cluster's StorageClasses by name. Their last good values go to the checkpoint. */
export class StorageClasses {
  readonly watch: Watch<StorageClass>;
  readonly #checkpoint: BlkioCheckpoint;
  #byName = new Map<string, StorageClass>();

  constructor({ client, log, checkpoint, onChange, onStale }: StorageClassesOptions) {
    const changed = (): void => {
      this.#remember();
      onChange();
    };
    this.#checkpoint = checkpoint;
    this.watch = new Watch({
      client,
      log,
      path: '/apis/storage.k8s.io/v1/storageclasses',
      schema: storageClassSchema,
      onChange: changed,
      onSync: changed,
      onStale,
    });
  }

  get(name: string): StorageClass | undefined {
    return this.#byName.get(name);
  }

  isAnyLimited(): boolean {
    return this.watch.values().some((each) => this.#read(each).settings.size > 0);
  }

  #read(storageClass: StorageClass): ReturnType<typeof readClass> {
    return readClass(storageClass, this.#checkpoint.lastGood(storageClass.metadata.uid));
  }

  /** Classes are remembered even while unused, so that a ceiling that is later mistyped still binds new pods. */
  #remember(): void {
    const classes = this.watch.values();
    this.#byName = new Map(classes.map((each) => [each.metadata.name, each]));
    const lastGood = classes
      .map((each) => [each.metadata.uid, this.#read(each).lastGood] as const)
      .filter(([, values]) => Object.keys(values).length > 0);
    this.#checkpoint.setClasses(new Map(lastGood));
    void this.#checkpoint.save();
  }
}

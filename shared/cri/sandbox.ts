import * as z from 'zod';
import { ProtoFile } from '../grpc/proto-service.js';
import { lazy } from '../service/lazy.js';

/** A pod as the runtime knows it. */
export interface RuntimePod {
  /** kubelet's UID: for a static pod, the hash of its manifest. */
  uid: string;
  name: string;
  namespace: string;
  /** Both are as they were when its sandbox was made. The runtime hears of no later edit. */
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

const stringMap = z.object({ entries: z.record(z.string(), z.string()) });

/** A tenant can give a pod 100,000 labels and annotations, so they are decoded only when they are first read. */
export class SandboxDecoder {
  readonly #proto = lazy(() => new ProtoFile('sandbox.proto'));

  /** `encoded` is the whole sandbox, from CRI or from NRI. */
  podOf(
    { uid, name, namespace }: Pick<RuntimePod, 'uid' | 'name' | 'namespace'>,
    encoded: Buffer,
  ): RuntimePod {
    // A slice would keep the whole reply in memory.
    const bytes = Buffer.from(encoded);
    const mapOf = (message: string): (() => Record<string, string>) =>
      lazy(() => stringMap.parse(this.#proto().message(message).deserialize(bytes)).entries);
    let [labels, annotations] = [mapOf('sandbox.Labels'), mapOf('sandbox.Annotations')];
    return {
      uid,
      name,
      namespace,
      get labels() {
        return labels();
      },
      set labels(value) {
        labels = () => value;
      },
      get annotations() {
        return annotations();
      },
      set annotations(value) {
        annotations = () => value;
      },
    };
  }
}

import * as z from 'zod';
import { metadataSchema } from '../../shared/kube/index.js';
import { ONE, parseQuantity } from '../../shared/kube/quantity.js';

/** In whole bytes. */
const capacity = z
  .object({ storage: z.string().optional() })
  .optional()
  .transform((resources) => {
    const quantity = parseQuantity(resources?.storage ?? '');
    return quantity === undefined || quantity < 0n ? undefined : quantity / ONE;
  });

export const claimSchema = z.object({
  metadata: metadataSchema,
  spec: z.object({ volumeName: z.string().optional(), storageClassName: z.string().optional() }),
  // The status follows a resize once the volume has really grown.
  status: z.object({ capacity }).optional(),
});
export type Claim = z.infer<typeof claimSchema>;

export const storageClassSchema = z.object({ metadata: metadataSchema });
export type StorageClass = z.infer<typeof storageClassSchema>;

export interface PersistentVolume {
  name: string;
  /** The CSI driver, or else the field of the spec that holds the source: `local`, `nfs`, `hostPath`. */
  driver: string;
  block: boolean;
  className?: string;
  sizeBytes?: bigint;
  /** The `major:minor` that carina noted when it made the volume. */
  notedDevice?: string;
}

const IN_TREE_SOURCES = ['local', 'hostPath', 'nfs', 'iscsi', 'fc', 'rbd', 'cephfs', 'flexVolume'];

export const persistentVolumeSchema = z
  .object({
    metadata: metadataSchema,
    spec: z.looseObject({
      capacity,
      volumeMode: z.string().optional(),
      storageClassName: z.string().optional(),
      csi: z
        .object({ driver: z.string(), volumeAttributes: z.record(z.string(), z.string()).optional() })
        .optional(),
    }),
  })
  .transform(({ metadata: { name, annotations }, spec }): PersistentVolume => {
    const [major, minor] = ['major', 'minor'].map(
      (part) => spec.csi?.volumeAttributes?.[`carina.storage.io/${part}`],
    );
    const noted = `${major?.trim() ?? ''}:${minor?.trim() ?? ''}`;
    return {
      name,
      driver:
        spec.csi?.driver ??
        annotations['pv.kubernetes.io/migrated-to'] ??
        IN_TREE_SOURCES.find((source) => source in spec) ??
        'in-tree',
      block: spec.volumeMode === 'Block',
      className: annotations['volume.beta.kubernetes.io/storage-class'] ?? spec.storageClassName,
      sizeBytes: spec.capacity,
      notedDevice: /^[1-9]\d{0,3}:(0|[1-9]\d{0,6})$/.test(noted) ? noted : undefined,
    };
  });

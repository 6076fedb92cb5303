import * as z from 'zod';
import { metadataSchema } from '../../shared/kube/index.js';
import { ONE, parseQuantity } from '../../shared/kube/quantity.js';
import { ioAnnotations } from '../model/io-annotations.js';
import { keptExcerpt } from '../model/kept-excerpt.js';

/** In whole bytes. */
const capacity = z
  .object({ storage: z.string().optional() })
  .optional()
  .transform((resources) => {
    const quantity = parseQuantity(resources?.storage ?? '');
    return quantity === undefined || quantity < 0n ? undefined : quantity / ONE;
  });

const MAX_NAME_LENGTH = 253;
/** A claim has one owner that matters, its pod. */
const MAX_OWNERS = 8;

/** The API server does not check the name of a claim in a pod, nor that of a PV in a claim. */
export function isObjectName(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && /^[a-z\d][a-z\d.-]*$/.test(name);
}

/** A name that is too long stays invalid, and takes little memory. */
export function keptName(name: string | undefined): string | undefined {
  return name !== undefined && name.length > MAX_NAME_LENGTH ? keptExcerpt(name, 80) : name;
}

/** Leaves the annotations as they came. There may be tens of thousands, of which few are kept. */
export const tenantMetadataSchema = metadataSchema.extend({
  annotations: z
    .custom<Record<string, unknown>>((value) => typeof value === 'object' && value !== null)
    .default({}),
});

export interface Claim {
  metadata: z.infer<typeof metadataSchema>;
  /** Its PV, once it is bound. */
  volumeName?: string;
  className?: string;
  /** Its VolumeAttributesClass. */
  attributesClassName?: string;
  /** It follows a resize once the volume has really grown. */
  sizeBytes?: bigint;
}

export const claimSchema = z
  .object({
    metadata: tenantMetadataSchema,
    spec: z.object({
      volumeName: z.string().optional(),
      storageClassName: z.string().optional(),
      volumeAttributesClassName: z.string().nullish(),
    }),
    status: z.object({ phase: z.string().optional(), capacity }).optional(),
  })
  .transform(({ metadata, spec, status }): Claim => {
    const ownerReferences = metadata.ownerReferences
      .filter(({ kind, uid }) => kind === 'Pod' && uid.length <= MAX_NAME_LENGTH)
      .slice(0, MAX_OWNERS);
    return {
      metadata: {
        ...metadata,
        annotations: ioAnnotations({ kind: 'PVC' }, metadata.annotations),
        ownerReferences,
      },
      // A tenant may write any name there, but not the status.
      volumeName: status?.phase === 'Pending' ? undefined : keptName(spec.volumeName || undefined),
      className: spec.storageClassName,
      attributesClassName: keptName(spec.volumeAttributesClassName || undefined),
      sizeBytes: status?.capacity,
    };
  });

/** A VolumeAttributesClass has this shape too. */
export const storageClassSchema = z.object({
  metadata: metadataSchema,
  parameters: z.record(z.string(), z.string()).optional(),
});
export type StorageClass = z.infer<typeof storageClassSchema>;

/** A Namespace, or either kind of class. */
export interface PolicyObject {
  metadata: Pick<StorageClass['metadata'], 'uid' | 'name' | 'annotations'>;
  parameters?: StorageClass['parameters'];
}

export const namespaceSchema = z
  .object({ metadata: tenantMetadataSchema })
  .transform(({ metadata: { uid, name, annotations } }): PolicyObject => ({
    metadata: { uid, name, annotations: ioAnnotations({ kind: 'Namespace' }, annotations) },
  }));

export interface PersistentVolume {
  name: string;
  /** The CSI driver, or else the field of the spec that holds the source: `local`, `nfs`, `hostPath`. */
  driver: string;
  block: boolean;
  className?: string;
  sizeBytes?: bigint;
  /** The `major:minor` that carina noted when it made the volume. */
  notedDevice?: string;
  hostPath?: string;
  /** The folder in which kubelet binds a raw iSCSI, FC or RBD device. It is named for the disk, not for the PV. */
  mapFolder?: string;
}

/** For any other of kubelet's own volume plugins. */
export const IN_TREE_DRIVER = 'in-tree';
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
      hostPath: z.object({ path: z.string() }).optional(),
      iscsi: z.object({ targetPortal: z.string(), iqn: z.string(), lun: z.number().default(0) }).optional(),
      fc: z
        .object({
          targetWWNs: z.array(z.string()).optional(),
          lun: z.number().default(0),
          wwids: z.array(z.string()).optional(),
        })
        .optional(),
      rbd: z.object({ pool: z.string().default('rbd'), image: z.string() }).optional(),
    }),
  })
  .transform(({ metadata: { name, annotations }, spec }): PersistentVolume => {
    const [major, minor] = ['major', 'minor'].map(
      (part) => spec.csi?.volumeAttributes?.[`carina.storage.io/${part}`],
    );
    const noted = `${major?.trim() ?? ''}:${minor?.trim() ?? ''}`;
    const { iscsi, fc, rbd } = spec;
    const portal =
      iscsi && (iscsi.targetPortal.includes(':') ? iscsi.targetPortal : `${iscsi.targetPortal}:3260`);
    const fcDisk = fc?.targetWWNs?.length ? `${fc.targetWWNs.join('-')}-lun-${fc.lun}` : fc?.wwids?.join('-');
    return {
      name,
      hostPath: spec.hostPath?.path,
      mapFolder:
        (iscsi && `${portal ?? ''}-${iscsi.iqn}-lun-${iscsi.lun}`) ??
        fcDisk ??
        (rbd && `${rbd.pool}-image-${rbd.image}`),
      driver:
        spec.csi?.driver ??
        annotations['pv.kubernetes.io/migrated-to'] ??
        IN_TREE_SOURCES.find((source) => source in spec) ??
        IN_TREE_DRIVER,
      block: spec.volumeMode === 'Block',
      className: annotations['volume.beta.kubernetes.io/storage-class'] ?? spec.storageClassName,
      sizeBytes: spec.capacity,
      notedDevice: /^[1-9]\d{0,3}:(0|[1-9]\d{0,6})$/.test(noted) ? noted : undefined,
    };
  });

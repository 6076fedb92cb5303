/** What QEMU holds each disk to, for reads and writes together. It is slow, so that emulated CPUs can saturate it. */
export const DISK = { iops: 200, bps: 10 * 2 ** 20 };
export const KEYS = ['read-iops', 'write-iops', 'read-bps', 'write-bps'];

export const capacityOf = (disk, key) => disk[key.split('-')[1]];

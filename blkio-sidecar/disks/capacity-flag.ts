import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import type { DiskCapacity } from '../model/reservation.js';
import { parseCapacity } from '../policy/io-value.js';

/** Reads one `--disk-capacity`, such as `read-iops=3k,read-bps=125Mi`. A key may be spelt as its annotation, `disk-KEY`. */
export function parseDiskCapacity(text: string): DiskCapacity {
  const capacity: DiskCapacity = {};
  for (const pair of text.split(',')) {
    const [, name, typed = ''] = /^(?:disk-)?([^=]*)=(.*)$/s.exec(pair.trim()) ?? [];
    const key = IO_KEYS.find((each) => each === name?.trim());
    if (!key)
      throw new Error(`write KEY=VALUE with commas between, where KEY is one of ${IO_KEYS.join(', ')}`);
    if (key in capacity) throw new Error(`${key} is given twice`);
    const { value, fix } = parseCapacity(typed, key);
    if (typeof value !== 'bigint') throw new Error(`${key}: ${fix ?? 'write a number'}`);
    capacity[key] = value;
  }
  return capacity;
}

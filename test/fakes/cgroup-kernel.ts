import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { CgroupFs } from '../../shared/cgroup/index.ts';
import { COST_FILES, mergeCost } from './io-cost.ts';

const errno = (code) => Object.assign(new Error(code), { code });

/** cgroupfs over plain files, with the kernel's way of merging a written throttle into the lines that it has. */
export class CgroupKernel extends CgroupFs {
  /** Every line written, as `{ path, line }`. */
  writes = [];
  /** Writes for these devices fail, as they do for a partition. */
  refusedDevices = new Set();
  /** Writes for these devices succeed and change nothing. */
  ignoredDevices = new Set();
  /** While set, a write fails with the errno that this gives for its path and line, if any. */
  failWith;

  async writeLine(path, line) {
    if (!existsSync(path)) throw errno('ENOENT');
    this.writes.push({ path, line: line.trim() });
    const code = this.failWith?.(path, line);
    if (code) throw errno(code);
    const [device] = line.split(' ');
    if (this.refusedDevices.has(device)) throw errno('ENODEV');
    if (!this.ignoredDevices.has(device)) mergeRule(path, line);
  }
}

/** Writes a rule as another program would. */
export function mergeRule(path, line) {
  if (COST_FILES.includes(basename(path))) return mergeCost(path, line);
  const [device, ...fields] = line.trim().split(' ');
  const lines = readFileSync(path, 'utf8').split('\n').filter(Boolean);
  const old = lines.find((each) => each.startsWith(`${device} `));
  let rule = fields[0] === '0' ? undefined : fields[0];
  if (basename(path) === 'io.max') {
    const pairs = [...(old?.split(' ').slice(1) ?? []), ...fields].map((field) => field.split('='));
    if (pairs.some(([, value]) => value === '0' || value === '1')) throw errno('EINVAL');
    const values = { rbps: 'max', wbps: 'max', riops: 'max', wiops: 'max', ...Object.fromEntries(pairs) };
    const limited = Object.values(values).some((value) => value !== 'max');
    rule = limited
      ? Object.entries(values)
          .map((pair) => pair.join('='))
          .join(' ')
      : undefined;
  }
  const kept = [...lines.filter((each) => each !== old), ...(rule ? [`${device} ${rule}`] : [])];
  writeFileSync(path, kept.map((each) => `${each}\n`).join(''));
}

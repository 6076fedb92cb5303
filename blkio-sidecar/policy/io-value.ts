import { type IoKey, maxIoLimit } from '../../shared/cgroup/io-throttle.js';

export type IoValue = bigint | 'unlimited';
export type ParsedIoValue = { value: IoValue; fix?: undefined } | { value?: undefined; fix: string };

/** Per-GiB values are parsed in thousandths, because 0.75 IOPS for each GiB is a real rate. */
export const PER_GIB_PRECISION = 1000n;

/** A whole disk is held to its capacity, so `200` for `200M` would stall the node. */
const MIN_CAPACITY = { bps: 2n ** 20n, iops: 20n };

const MAX = /^(max|unlimited)$/i;
/** It also bounds the backtracking of the two patterns below. */
const MAX_IO_VALUE_LENGTH = 64;
const NUMBER = /^\+?(\d{1,3}(?:\s\d{3})+(?!\d)|\d+(?:_\d+)*)?(?:\.(\d+))?(?:e([+-]?\d+))?\s*(.*)$/is;
const UNIT = /^(?:([kmgt])(i)?)?\s*(b|bytes?|bits?|iops?|ops)?\s*(?:\/\s*s(?:ec(?:ond)?)?|ps)?$/i;

/** Reads a limit as people type it, with exact arithmetic. What could mean two things is refused, with the fix. */
export function parseIoValue(typed: string, key: IoKey, precision = 1n): ParsedIoValue {
  if (MAX.test(typed.trim())) return { value: 'unlimited' };
  const parsed = parseAmount(typed, key, precision, ', or max for no limit');
  return parsed.value === 0n ? { value: 'unlimited' } : parsed;
}

/** Reads a reservation, or with `mayBeMax` the most that one may be. Unlike a limit's, its 0 means nothing at all. */
export function parseReservation(typed: string, key: IoKey, mayBeMax: boolean): ParsedIoValue {
  if (mayBeMax && MAX.test(typed.trim())) return { value: 'unlimited' };
  return parseAmount(typed, key, 1n, ', or 0 for none');
}

/** Reads what a disk can do. */
export function parseCapacity(typed: string, key: IoKey): ParsedIoValue {
  const parsed = parseAmount(typed, key, 1n, '');
  const least = key.endsWith('bps') ? MIN_CAPACITY.bps : MIN_CAPACITY.iops;
  return typeof parsed.value === 'bigint' && parsed.value < least
    ? { fix: `no disk does less than ${formatIoValue(least, key)}; write what \`ration calibrate\` prints` }
    : parsed;
}

/** `orNone` ends the advice for a value that may have been meant as no value. */
function parseAmount(typed: string, key: IoKey, precision: bigint, orNone: string): ParsedIoValue {
  const text = typed.trim();
  const isBytes = key.endsWith('bps');
  const example = isBytes ? 'write bytes a second, such as 10Mi' : 'write a count, such as 500 or 2k';
  const refuse = (why: string, fix = example): ParsedIoValue => ({ fix: `${why}; ${fix}` });

  if (text === '') return refuse('it is empty', example + orNone);
  if (text.length > MAX_IO_VALUE_LENGTH) return refuse('it is too long');
  if (/^[-−]/.test(text)) return refuse('it is negative', example + orNone);
  if (/\d:\d/.test(text)) return refuse('it names a device, and the device comes from the volume');
  if (/\d,\d/.test(text)) {
    return refuse(
      'a comma may mark decimals or thousands',
      'write a point for decimals and nothing for thousands',
    );
  }

  const [, whole, fraction, exponent = '0', unitText = ''] = NUMBER.exec(text) ?? [];
  if (whole === undefined && fraction === undefined) return refuse('it is not a number');
  const unit = UNIT.exec(unitText);
  if (!unit) return refuse('what follows the number is not a unit');
  const [, prefix = '', binary = '', noun = ''] = unit;
  const number = text.slice(0, text.length - unitText.length).trim();

  if (prefix === '' && /^[1-9]\d{0,2}\.000$/.test(number)) {
    return refuse('a point may mark decimals or thousands', `write ${whole ?? ''} or ${whole ?? ''}000`);
  }
  if (noun !== '' && /^b/i.test(noun) !== isBytes) {
    return refuse(isBytes ? 'this key takes bytes, not operations' : 'this key takes operations, not bytes');
  }
  // All in lower case, as in 10mib/s, the b says nothing. After M, Mi or k it is the sign for bits.
  if (/^bit/i.test(noun) || (noun === 'b' && prefix !== '' && !/^[kmgt]ib/.test(unitText))) {
    const bytes = `${number}${prefix.toUpperCase()}${binary && 'i'}B/s`;
    return refuse('it may mean bits', `write ${bytes} for bytes, or an eighth of that for bits`);
  }
  if (prefix === 'm' && binary === '') {
    return refuse('m is a thousandth in Kubernetes', `write ${number}M${isBytes ? ` or ${number}Mi` : ''}`);
  }

  const digits = BigInt(`${whole ?? ''}${fraction ?? ''}`.replace(/\D/g, ''));
  if (digits === 0n) return { value: 0n };
  const tooLarge = refuse(`it is above the kernel's ${maxIoLimit(key)}`, `write less${orNone}`);
  const tooSmall = refuse('it rounds to nothing');
  const shift = Number(exponent) - (fraction?.length ?? 0);
  if (Math.abs(shift) > 2 * MAX_IO_VALUE_LENGTH) return shift > 0 ? tooLarge : tooSmall;

  const power = prefix === '' ? 0n : BigInt('kmgt'.indexOf(prefix.toLowerCase()) + 1);
  const numerator =
    digits * (binary ? 1024n : 1000n) ** power * precision * 10n ** BigInt(Math.max(shift, 0));
  const denominator = 10n ** BigInt(Math.max(-shift, 0));
  const value = numerator / denominator;
  if (value > maxIoLimit(key) * precision) return tooLarge;
  if (value === 0n) return tooSmall;
  if (prefix === '' && precision === 1n && numerator % denominator !== 0n)
    return refuse('it is not a whole number');
  return { value };
}

const BYTE_UNITS: [string, bigint][] = [
  ['Gi', 1024n ** 3n],
  ['G', 1000n ** 3n],
  ['Mi', 1024n ** 2n],
  ['M', 1000n ** 2n],
  ['Ki', 1024n],
];

/** Exact, and in a form that `parseIoValue` reads back. */
export function formatIoValue(value: IoValue, key: IoKey): string {
  if (value === 'unlimited' || value === 0n || key.endsWith('iops')) return String(value);
  const [suffix, size] = BYTE_UNITS.find(([, each]) => value % each === 0n) ?? ['', 1n];
  return `${value / size}${suffix}`;
}

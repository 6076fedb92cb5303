/** A function's name without its version and stream variant: `cuMemAlloc` for `cuMemAlloc_v2`. */
export const familyOf = (symbol) => symbol.replace(/(_v\d+)?(_pt[sd][sz])?$/, '');

/** The words of a template, for long lists of names. */
export const names = ([text]) => text.trim().split(/\s+/);

/**
 * Sorts a driver's `exported` functions. Each must be `wrapped`, have one of the `excuses`, or be `harmless`. No
 * pattern stands for many, so a new name fails until someone has read what it does. A listed name covers its whole
 * family, unless part of that is wrapped: then it covers only the very symbol.
 */
export function audit({ exported, wrapped, excuses, harmless }) {
  const wrappedFamilies = new Set(wrapped.map(familyOf));
  const excused = excuses.flatMap((excuse) => excuse.names);
  const listed = [...excused, ...harmless];
  const unwrapped = exported.filter((symbol) => !wrapped.includes(symbol));
  const entryFor = (symbol) => (wrappedFamilies.has(familyOf(symbol)) ? symbol : familyOf(symbol));
  const needed = new Set(unwrapped.map(entryFor));
  const families = new Set(exported.map(familyOf));
  return {
    unclassified: unwrapped.filter((symbol) => !listed.includes(entryFor(symbol))).sort(),
    // A harmless function may be wrapped too, for another reason.
    stale: [
      ...excused.filter((name) => !needed.has(name)),
      ...harmless.filter((name) => !families.has(name)),
    ],
    listedTwice: listed.filter((name, index) => listed.indexOf(name) !== index),
    unexplained: excuses.filter(({ reason }) => !reason?.trim()).flatMap((excuse) => excuse.names),
  };
}

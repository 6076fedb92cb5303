/**
 * The same text, in a string that all its equals share and that holds on to no string that it was cut from. V8 keeps
 * one copy of each property name, and collects it with its last user.
 */
export function intern<T extends string>(text: T): T {
  // Without a prototype the object is a dictionary, so V8 makes no hidden class for each name.
  const names: Record<string, unknown> = { __proto__: null };
  names[text] = true;
  return Object.keys(names).find((name): name is T => name === text) ?? text;
}

import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

/** What the hook needs of a container's OCI configuration. */
export interface ContainerConfig {
  /** On the node. */
  readonly root: string;
  readonly cwd: string;
  /** As `NAME=value`. */
  readonly env: readonly string[];
  /** In the container. */
  readonly mountPoints: readonly string[];
}

/** Undefined for what is no JSON. Parse errors quote their input, which may hold a container's environment. */
export function parseQuietly(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

export function valueAt(value: unknown, ...keys: string[]): unknown {
  for (const key of keys) value = value instanceof Object ? Reflect.get(value, key) : undefined;
  return value;
}

export function listAt(value: unknown, ...keys: string[]): readonly unknown[] {
  const list = valueAt(value, ...keys);
  return Array.isArray(list) ? list : [];
}

function requiredAt(value: unknown, ...keys: string[]): string {
  const text = valueAt(value, ...keys);
  if (isString(text) && text !== '') return text;
  throw new Error(`the runtime gave no ${keys.join('.')}`);
}

function isString(value: unknown): value is string {
  return typeof value === 'string';
}

/** `state` is what a runtime gives a hook as input. */
export function readContainerConfig(state: string): ContainerConfig {
  const bundle = requiredAt(parseQuietly(state), 'bundle');
  const config = parseQuietly(readFileSync(join(bundle, 'config.json'), 'utf8'));
  const root = resolve(bundle, requiredAt(config, 'root', 'path'));
  if (root === '/') throw new Error("the container has the node's own root");
  const cwd = valueAt(config, 'process', 'cwd');
  return {
    root,
    cwd: isString(cwd) ? cwd : '/',
    env: listAt(config, 'process', 'env').filter(isString),
    mountPoints: listAt(config, 'mounts')
      .map((mount) => valueAt(mount, 'destination'))
      .filter(isString),
  };
}

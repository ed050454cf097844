// What differs between two readings of the file.
import { isDeepStrictEqual } from 'node:util';
import type { z } from 'zod';
import type { Problem } from '../errors/startup-error.ts';
import { backendKeys } from './backend-keys.ts';
import type { BackendConfig, Config, ConfigFile, KeyPath } from './config.ts';
import { RESTART } from './reload.ts';
import { fileSchema } from './schema/file.ts';
import { mcpSchema } from './schema/mcp.ts';
import { FREE, shapeOf } from './schema/shape.ts';

/** A value that a reload has changed, added or removed. Secrets are masked. */
export interface ConfigChange {
  /** Such as `server.service[trpc.shop.Mcp].timeout`. */
  key: string;
  from?: unknown;
  to?: unknown;
}

/** One line for the log, which would take what follows `auth:` or `token:` for a secret. */
export function describeChange({ key, from, to }: ConfigChange): string {
  const [before, after] = [from, to].map((value) => JSON.stringify(value));
  if (before === undefined) return `${key} was added as ${after}`;
  return after === undefined
    ? `${key} was removed, and was ${before}`
    : `${key} went from ${before} to ${after}`;
}

/** A value, and its masked form. */
interface Side {
  value: any;
  masked: any;
}

interface Position {
  key: string;
  /** In the new file. */
  path: KeyPath;
  schema: z.ZodType;
  restart: boolean;
}

const NONE: Side = { value: undefined, masked: undefined };
const below = ({ value, masked }: Side, step: string | number): Side =>
  Object.hasOwn(value ?? {}, step) ? { value: value[step], masked: masked?.[step] } : NONE;
const isMapping = (value: unknown): value is object =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** Returns the changes, and an error for each of them that needs a restart. */
export function differences(
  before: ConfigFile,
  after: ConfigFile,
): { changes: ConfigChange[]; problems: Problem[] } {
  const changes: ConfigChange[] = [];
  const restarts: { path: KeyPath; message: string }[] = [];

  function record(from: Side, to: Side, { key, path, restart }: Position): void {
    changes.push({ key, from: from.masked, to: to.masked });
    if (!restart) return;
    const verb = from.value === undefined ? 'adding' : to.value === undefined ? 'removing' : 'changing';
    restarts.push({ path, message: `${verb} it needs a restart` });
  }

  function compare(from: Side, to: Side, at: Position): void {
    if (isDeepStrictEqual(from.value, to.value)) return;
    const shape = shapeOf(at.schema);
    const here = { ...at, restart: shape.restart ?? at.restart };
    if (at.key === 'server.service' || at.key === 'client.service') return compareByName(from, to, here);
    if (at.key === 'plugins.log') return compareMappings(from, to, here);
    if (at.path.length === 4 && at.key.startsWith('server.service[') && at.path[3] === 'mcp')
      return compareMappings(orDefaults(from), orDefaults(to), here);
    if (isMapping(from.value) && isMapping(to.value))
      return compareMappings(from, to, shape.single ? { ...here, schema: shape.rest! } : here);
    if (Array.isArray(from.value) && Array.isArray(to.value) && [...from.value, ...to.value].some(isMapping))
      return compareLists(from, to, here);
    record(from, to, here);
  }

  function compareMappings(from: Side, to: Side, at: Position): void {
    const { fields, rest = FREE } = shapeOf(at.schema);
    for (const name of new Set([...Object.keys(from.value ?? {}), ...Object.keys(to.value ?? {})])) {
      const key = at.key ? `${at.key}.${name}` : name;
      const schema = fields.get(name) ?? rest;
      compare(below(from, name), below(to, name), { ...at, key, path: [...at.path, name], schema });
    }
  }

  function compareByName(from: Side, to: Side, at: Position): void {
    const namesIn = (list: BackendConfig[]): string[] =>
      at.key === 'client.service' ? backendKeys(list) : list.map(({ name }) => name);
    const [old, now] = [from, to].map(({ value }) => namesIn(value));
    const [oldShown, nowShown] = [from, to].map(({ masked }) => namesIn(masked));
    for (const name of new Set([...old!, ...now!])) {
      const [i, j] = [old!.indexOf(name), now!.indexOf(name)];
      const path = j < 0 ? at.path : [...at.path, j];
      const shown: string = (j < 0 ? oldShown![i] : nowShown![j])!;
      const entry = { ...at, key: `${at.key}[${shown}]`, path, schema: shapeOf(at.schema).rest! };
      if (at.key === 'client.service' || (i >= 0 && j >= 0)) compare(below(from, i), below(to, j), entry);
      else
        restarts.push({
          path,
          message: `${i < 0 ? 'adding' : 'removing'} the service ${shown} needs a restart`,
        });
    }
  }

  /** Items that merely moved up or down because of another are not told. */
  function compareLists(from: Side, to: Side, at: Position): void {
    const schema = shapeOf(at.schema).rest ?? FREE;
    const item = (i: number): Position => ({ ...at, key: `${at.key}[${i}]`, path: [...at.path, i], schema });
    const [old, now] = [from.value, to.value] as [unknown[], unknown[]];
    const [oldTexts, nowTexts] = [old, now].map((list) => list.map((value) => JSON.stringify(value)));
    const [oldSet, nowSet] = [new Set(oldTexts), new Set(nowTexts)];
    const moved = (text: string, i: number): boolean => text !== nowTexts![i] && nowSet.has(text);
    if (old.length === now.length && !oldTexts!.some(moved))
      return old.forEach((_, i) => compare(below(from, i), below(to, i), item(i)));
    const count = changes.length;
    oldTexts!.forEach(
      (text, i) => nowSet.has(text) || record(below(from, i), NONE, { ...item(i), path: at.path }),
    );
    nowTexts!.forEach((text, i) => oldSet.has(text) || record(NONE, below(to, i), item(i)));
    if (changes.length === count) record(from, to, at);
  }

  const [from, to] = [before, after].map((file) => ({ value: file.config, masked: file.masked(true) }));
  compare(from!, to!, { key: '', path: [], schema: fileSchema, restart: false });

  const problems = restarts
    .filter(({ path }) => !followsFromAnother(path, restarts))
    .map(({ path, message }) => after.problem(path, message, RESTART));
  return { changes, problems };
}

/** A service with classes speaks MCP without the section. */
function orDefaults(side: Side): Side {
  const defaults = mcpSchema.parse({});
  return side.value === undefined ? { value: defaults, masked: defaults } : side;
}

/** `address` and `global.local_ip` are made from other keys where they are not written. */
function followsFromAnother(path: KeyPath, restarts: readonly { path: KeyPath }[]): boolean {
  const others = restarts.map((other) => other.path.join('.'));
  const key = path.join('.');
  if (key === 'global.local_ip')
    return others.some((other) => /^server\.service\.\d+\.(ip|nic)$/.test(other));
  const [, service] = /^(server\.service\.\d+)\.address$/.exec(key) ?? [];
  return service !== undefined && ['ip', 'nic', 'port'].some((part) => others.includes(`${service}.${part}`));
}

/** The configuration as text, with its keys sorted and without those in which replicas of one deployment differ. */
export function sharedText(config: Config): string {
  const strip = (value: unknown, schema: z.ZodType): unknown => {
    const { fields, rest = FREE, ownToReplica } = shapeOf(schema);
    if (ownToReplica) return undefined;
    if (Array.isArray(value)) return value.map((item) => strip(item, rest));
    if (!isMapping(value)) return value;
    const entries = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
    return Object.fromEntries(entries.map(([key, item]) => [key, strip(item, fields.get(key) ?? rest)]));
  };
  return JSON.stringify(strip(config, fileSchema));
}

import { isDeepStrictEqual } from 'node:util';
import { RELAYED, relayedOf } from '../method/relayed.ts';
import type { ServedMethod } from '../method/served-method.ts';
import type { Generation } from './generation.ts';

const KINDS = ['tool', 'resource', 'prompt'] as const;
type ListKind = (typeof KINDS)[number];

/** The lists that may look different to some client once `next` serves in place of `before`. */
export function changedLists(before: Generation, next: Generation, hasToolSources: boolean): ListKind[] {
  const differs = (part: (generation: Generation) => unknown): boolean =>
    !isDeepStrictEqual(part(before), part(next));
  const callersChanged = differs(({ config }) => callerRules(config, before, next));
  const settingsChanged = differs(({ config }) => config.settings);

  return KINDS.filter((kind) => {
    if (differs((generation) => listed(generation, kind))) return true;
    if (kind === 'tool' && differs(({ config }) => config.mcp?.search.pinned ?? [])) return true;
    if (kind === 'tool' && hasToolSources && (callersChanged || settingsChanged || differs(sourcedRules)))
      return true;
    return next.methods
      .ofKind(kind)
      .filter(({ enabled }) => enabled)
      .some(
        ({ rules, definition }) =>
          (callersChanged && (rules.scopes.length > 0 || definition.visible !== undefined)) ||
          (settingsChanged && 'list' in definition),
      );
  });
}

/** What decides who a caller is. A token that comes, goes or is rotated changes nobody's lists. */
function callerRules({ auth }: Generation['config'], ...both: Generation[]): object | undefined {
  const names = both.map(({ config }) => new Set(config.auth?.tokens.map(({ name }) => name)));
  const lasting = auth?.tokens.filter(({ name }) => names.every((each) => each.has(name)));
  const tokens = new Set(lasting?.map((entry) => JSON.stringify({ ...entry, token: undefined })));
  return auth && { ...auth, tokens };
}

/** What the file adds to the listing of a tool from a tool source. */
function sourcedRules({ config }: Generation): object {
  const policies = Object.entries(config.tools)
    .filter(([, { enabled, scopes, task }]) => !enabled || scopes.length > 0 || task !== undefined)
    .map(([name, { enabled, scopes, task }]) => [name, { enabled, scopes, task }] as const);
  return { policies: new Map(policies), strict: config.strict_arguments };
}

/** All that a client's list is made from. */
function listed({ methods }: Generation, kind: ListKind): object[] {
  return methods
    .ofKind(kind)
    .filter(({ enabled }) => enabled)
    .map(listedPartsOf);
}

export function listedPartsOf({ definition, rules, inputSchema, listedOutput }: ServedMethod): object {
  return {
    ...definition,
    scopes: rules.scopes,
    requiresTask: rules.task && rules.task.required === true,
    input: inputSchema,
    output: listedOutput,
    key: undefined,
    run: undefined,
    complete: undefined,
    watchable: undefined,
    [RELAYED]: relayedOf(definition)?.listed,
  };
}

// An upstream's resources and templates as definitions. Which of them a URI belongs to is for `mcp/upstream-uris/`.
import type { Resource, ResourceTemplateType } from '@modelcontextprotocol/server';
import type { Context } from '../../call/context.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { MethodDefinition } from '../../method/definition.ts';
import { RELAYED, relayedOf, type Relayed, type RelayedDefinition } from '../../method/relayed.ts';
import { start } from '../../runtime/text.ts';
import { unknownName } from '../../transport/mcp/errors.ts';
import { withNumbersOf } from '../../schema/numbers.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { ExposeEntry } from '../expose/offers.ts';
import { hasPatterns } from '../expose/select.ts';
import { readable, shownOf, textOf } from './entries.ts';
import type { Exposure } from './exposure.ts';
import { relay } from './relay.ts';
import { routerOf, viewsOf } from './resources-links.ts';

const MEMBERS = ['uri', 'uriTemplate', 'mimeType', 'annotations', 'size'];
const MAX_NAME = 200;
const MAX_COMPLETED = 100;

/** What one entry of `mcp.expose` makes readable. */
export interface Offered {
  readonly exposure: Exposure;
  /** A `view` is the App view of a selected tool, and is not listed. `rest` stands for all other URIs that are not. */
  readonly form: 'resource' | 'template' | 'view' | 'rest';
  /** The upstream's own URI or template. Empty for `rest`. */
  readonly uri: string;
  readonly listed?: Resource | ResourceTemplateType | undefined;
  /** What the file says of it. */
  readonly name?: string | undefined;
  readonly description?: string | undefined;
}

const offers = new WeakMap<Relayed, Offered>();

export const offeredAs = (definition: object): Offered | undefined => offers.get(relayedOf(definition)!);

export function resourceDefinitions(exposures: readonly Exposure[]): MethodDefinition<'resource'>[] {
  const names = new Set<string>();
  return offeredBy(exposures).map((offered) => {
    const { exposure, form, uri, listed } = offered;
    // Resources may share a name, and a method's is its own.
    const named = (own: string): string => `${exposure.backend}/${start(own, MAX_NAME)}`;
    let name = named(form === 'rest' ? '*' : (listed?.name ?? uri));
    if (names.has(name) && uri) name = named(uri);
    if (names.has(name)) name += `#${names.size}`;
    names.add(name);
    return definitionOf(offered, name);
  });
}

/** Of entries that all take something, the one whose policy it gets. With two policies, neither may be passed over. */
export function underOnePolicy<T extends Offered>(rivals: readonly T[]): T | undefined {
  const guarded = rivals.filter(({ exposure }) => exposure.entry.policy !== undefined);
  return guarded.every(({ exposure }) => exposure === guarded[0]!.exposure)
    ? (guarded[0] ?? rivals[0])
    : undefined;
}

export const idOf = ({ exposure, form, uri }: Offered): string =>
  `${exposure.upstream.name}\n${form === 'template'}\n${uri}`;

export function offeredBy(exposures: readonly Exposure[]): Offered[] {
  const rivals = new Map<string, Offered[]>();
  for (const offered of exposures.flatMap(selectedBy))
    if (!rivals.get(idOf(offered))?.push(offered)) rivals.set(idOf(offered), [offered]);
  const selected = [...rivals.values()].flatMap((all) => {
    const one = underOnePolicy(all);
    if (one === undefined)
      all.at(-1)!.exposure.warn(`resource ${all[0]!.uri}`, 'two policies select it, so it is left out');
    return one ?? [];
  });
  // Whoever may call one of the tools needs its view, so one with no policy comes first.
  const views = exposures.flatMap(viewsFor).sort((a, b) => policies(a) - policies(b));
  for (const view of views) {
    const [first] = rivals.get(idOf(view)) ?? [];
    if (first === undefined) {
      selected.push(view);
      rivals.set(idOf(view), [view]);
    } else if (first.exposure !== view.exposure && policies(first) > 0)
      view.exposure.warn(
        `view ${view.uri}`,
        `to read it, callers must pass the policy of expose[${first.exposure.index}]`,
      );
  }
  const rest = exposures
    .filter(mayHaveResources)
    .map((exposure) => ({ exposure, form: 'rest', uri: '' }) as const);
  return [...selected.sort((a, b) => a.exposure.index - b.exposure.index), ...rest];
}

const policies = ({ exposure }: Offered): number => Number(exposure.entry.policy !== undefined);

function mayHaveResources({ lists, entry, upstream }: Exposure): boolean {
  // Even one that selects tools alone has their views.
  if (lists === undefined && upstream.isPersonal) return true;
  if (lists) return lists.capabilities['resources'] !== undefined || lists.resources.length > 0;
  return takesResources(entry);
}

export const takesResources = (entry: ExposeEntry): boolean =>
  entry.kinds?.includes('resources') ?? hasPatterns(entry);

function selectedBy(exposure: Exposure): Offered[] {
  return [...exposure.resources, ...exposure.templates].flatMap((chosen): Offered | [] => {
    const { offer, method, description } = chosen;
    const form = offer.list === 'resources' ? 'resource' : 'template';
    const warn = (fault: string): void => exposure.warn(`${form} ${offer.listed.name}`, fault);
    const listed = readable(offer.listed, warn);
    if (listed === undefined) return [];
    const uri = (listed as Params)[form === 'resource' ? 'uri' : 'uriTemplate'];
    if (typeof uri !== 'string') return (warn('it has no URI, and is left out'), []);
    const name = exposure.entry.methods?.find((each) => each.method === method)?.name;
    return { exposure, form, uri, listed, name, description };
  });
}

function viewsFor(exposure: Exposure): Offered[] {
  return exposure.tools.flatMap(({ offer: { listed: tool } }) =>
    viewsOf(tool._meta).flatMap((uri): Offered | [] => {
      if (!exposure.excludes(uri)) return { exposure, form: 'view', uri };
      exposure.warn(`tool ${tool.name}`, `its view ${uri} is excluded`);
      return [];
    }),
  );
}

export function definitionOf(offered: Offered, name: string): RelayedDefinition<'resource'> {
  const { exposure, form, uri, listed = { name }, description } = offered;
  const { backend, key } = exposure;
  const warn = (fault: string): void => exposure.warn(`${form} ${uri}`, fault);
  const { unknown, ...options } = shownOf(listed, MEMBERS, warn);
  const { mimeType, annotations, size } = listed as Resource;
  const relayed: Relayed = {
    backend,
    name: listed.name,
    listed: {
      ...unknown,
      name: offered.name ?? listed.name,
      uri: form === 'template' ? undefined : uri,
      uriTemplate: form === 'template' ? uri : undefined,
      mimeType: textOf(mimeType, 'mimeType', warn),
      size: Number.isSafeInteger(size) ? size : undefined,
    },
    complete: (params, ctx) => complete(offered, params, ctx),
  };
  offers.set(relayed, offered);
  return {
    ...options,
    ...(description !== undefined && { description }),
    ...(annotations !== undefined && annotations !== null && { annotations }),
    [RELAYED]: relayed,
    kind: 'resource',
    name,
    uri: uri || '*',
    group: backend,
    origin: backend,
    key,
    run: (asked: Asked, ctx) => read(offered, asked, ctx),
  };
}

/** Whether it is selected, and a call under `entry` has passed whatever policy it has. */
export const isUnder = (entry: ExposeEntry, found: Offered | null | undefined): boolean =>
  !!found && (found.exposure.entry === entry || found.exposure.entry.policy === undefined);

/** A URI that a template stands for. A variable with no value gets one that a narrower template is unlikely to have. */
export function sampleOf(template: string, values: Params = {}): string {
  return template.replace(/\{([+#./;?&]?)([^}]*)}/g, (_, operator: string, names: string) => {
    if (/[;?&]/.test(operator)) return '';
    const given = names.split(',').map((name) => values[name.replace(/[*:].*/, '')]);
    const texts = given.map((value) => (typeof value === 'string' ? value : '~'));
    const escaped = texts.map((text) =>
      operator || names.includes('*') ? text : text.replaceAll('/', '%2F'),
    );
    return operator.replace('+', '') + escaped.join(/[./]/.test(operator) ? operator : ',');
  });
}

async function complete(offered: Offered, { ref, argument, context }: Params, ctx: Context): Promise<Params> {
  const { upstream, entry } = offered.exposure;
  const router = routerOf(ctx)!;
  const selected = await router.selectedFor(upstream, ctx);
  let found: Offered | undefined = offered;
  if (offered.form === 'rest') {
    const written = (ref as Params)['uri'] as string;
    found = selected.offered.find((each) => each.listed && each.uri === router.ownUri(written));
    if (!isUnder(entry, found)) throw unknownName('prompt or resource', written);
  }
  const { uri } = found!;
  const params = { ref: { type: 'ref/resource', uri }, argument, context };
  const result = (await relay(upstream, ctx, 'completion/complete', params)) as Params;
  const { completion } = result;
  if (!isObject(completion) || !Array.isArray(completion['values'])) return result;
  // The values are the names of resources, so those that are left out must not be among them.
  const name = ((argument as Params)['name'] as string).replace(/[*:].*/, '');
  const others = isObject(context) && isObject(context['arguments']) ? context['arguments'] : {};
  const isShown = (value: unknown): boolean => {
    const named = sampleOf(uri, { ...others, [name]: typeof value === 'number' ? `${value}` : value });
    return selected.isSettled(named) && !selected.withholds(named, found!.exposure.entry);
  };
  const all = completion['values'].slice(0, MAX_COMPLETED);
  const values = all.filter(isShown);
  const total = values.length === all.length ? completion['total'] : undefined;
  const hasMore = completion['values'].length > all.length || completion['hasMore'];
  return { ...result, completion: { ...completion, values, total, hasMore } };
}

/** The arguments of a read: the URI for the upstream, and the one that the client wrote. */
export type Asked = Record<'uri' | 'written', string>;

/** Returns nothing if there is no such resource. */
async function read(
  { exposure }: Offered,
  { uri, written }: Asked,
  ctx: Context,
): Promise<Params | undefined> {
  const { upstream, lists } = exposure;
  const router = routerOf(ctx)!;
  // Without its lists it is not known what the URI belongs to, nor whether that is selected.
  if (lists === undefined && !upstream.isPersonal)
    throw frameworkError(Code.ClientConnect, `${upstream.name} has not been reached yet.`);
  const selected = await router.selectedFor(upstream, ctx);
  if (!selected.isSettled(uri)) {
    const message = `${upstream.name} has not listed all its resources, so it is not known whether this one is exposed.`;
    throw frameworkError(Code.ClientConnect, message);
  }
  // The call came here on a guess, if the caller has lists of its own.
  const found = selected.find(uri);
  if (!isUnder(exposure.entry, found)) return undefined;
  if (found!.form === 'view' && !router.showsView(found!, ctx.caller)) return undefined;

  const asked = selected.sentAs(uri);
  const result = (await relay(upstream, ctx, 'resources/read', { uri: asked })) as Params;
  const { contents, cacheScope } = result;
  if (
    !Array.isArray(contents) ||
    !contents.every((item) => isObject(item) && typeof item['uri'] === 'string')
  ) {
    const problem = 'contents must be a list of objects with a uri';
    throw frameworkError(Code.ClientDecode, `${upstream.name} sent a malformed reply: ${problem}.`);
  }
  // One read may bring several resources, as that of a folder does.
  const sent = (contents as { uri: string }[]).flatMap((item) => {
    if (item.uri === asked) return { ...item, uri: written };
    if (selected.withholds(item.uri, found!.exposure.entry)) return [];
    return { ...item, uri: router.uriFor(upstream.name, item.uri, false) };
  });
  if (sent.length === 0 && contents.length > 0) return undefined;
  const isCommon = cacheScope === 'public' && !upstream.isPersonal && upstream.connectionKey(ctx) === '';
  return withNumbersOf(result, { ...result, contents: sent, cacheScope: isCommon ? 'public' : 'private' });
}

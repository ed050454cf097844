// The URIs that an upstream hands out, in the form that leads a client back to it.
import type { Caller } from '../../auth/caller.ts';
import type { Context } from '../../call/context.ts';
import { servedBy } from '../../client/client-call.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { isObject } from '../../codec/json.ts';
import { member } from '../../schema/references.ts';
import { uiOf } from '../../transport/mcp/apps.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { ExposeEntry } from '../expose/offers.ts';
import type { Offered } from './resources.ts';

/** What is selected of one upstream's URIs. */
export interface Selected {
  readonly offered: readonly Offered[];
  find(uri: string): Offered | undefined;
  /** Whether `find` would say the same of it whatever else the upstream turns out to list. */
  isSettled(uri: string): boolean;
  /** Whether a read under `entry` must not bring this along. */
  withholds(uri: string, entry: ExposeEntry): boolean;
  /** What the upstream is asked for in a read of `uri`. */
  sentAs(uri: string): string;
}

/** Knows which upstream of a service each URI belongs to. */
export interface Router {
  /** The URI as it is, unless that would be read elsewhere or, for a link, nowhere. */
  uriFor(upstream: string, uri: string, isLink: boolean): string;
  /** A URI or template without the name of its upstream. */
  ownUri(written: string): string;
  selectedFor(upstream: Upstream, ctx: Context): Selected | Promise<Selected>;
  /** Whether one of the tools that have this view exists for the caller. Throws if it lacks the scopes of each. */
  showsView(view: Offered, caller: Caller | undefined): boolean;
}

/** By generation. */
export const routers = new WeakMap<object, Router>();

export const routerOf = (ctx: Context): Router | undefined =>
  routers.get(servedBy(ctx)?.incoming.generation ?? {});

/** Where `_meta` names an App's view, beside `ui.resourceUri`: the extension's older key, and OpenAI's. */
const VIEW_KEYS = ['ui/resourceUri', 'openai/outputTemplate'];

const isView = (uri: unknown): uri is string => typeof uri === 'string' && uri.startsWith('ui://');

export function viewsOf(meta: unknown): string[] {
  if (!isObject(meta)) return [];
  const { ui } = meta;
  return [
    ...new Set([isObject(ui) && ui['resourceUri'], ...VIEW_KEYS.map((key) => meta[key])].filter(isView)),
  ];
}

/** In a tool's `_meta`, for a gateway in front: the name that views call it by, or `true` on the entry with that name. */
export const VIEW_NAME = 'mcp-berth/view_name';

/** To take it for a tool would be a way around `exclude` and policies. */
export const isSecondName = ({ _meta }: { _meta?: unknown }): boolean => member(_meta, VIEW_NAME) === true;

/** Whether a view may call a tool with this `_meta`. */
export function isForViews(meta: unknown): boolean {
  const visibility = uiOf(meta)?.['visibility'];
  return !Array.isArray(visibility) || visibility.includes('app');
}

export function withViews(meta: unknown, change: (uri: string) => string): unknown {
  if (viewsOf(meta).every((uri) => change(uri) === uri)) return meta;
  const copy = { ...(meta as Params) };
  const { ui } = copy;
  if (isObject(ui) && isView(ui['resourceUri']))
    copy['ui'] = { ...ui, resourceUri: change(ui['resourceUri']) };
  for (const key of VIEW_KEYS) if (isView(copy[key])) copy[key] = change(copy[key]);
  return copy;
}

const hasUri = (block: unknown): block is Params =>
  isObject(block) && (block['type'] === 'resource_link' || block['type'] === 'resource');

/** For the result of a tool or a prompt, which has not been checked yet. Text and structured content stay as they are. */
export function withOwnUris(result: Params, upstream: string, ctx: Context): Params {
  const { content, messages, _meta } = result;
  if (messages === undefined && _meta === undefined && !(Array.isArray(content) && content.some(hasUri)))
    return result;
  const router = routerOf(ctx);
  if (router === undefined) return result;
  const own = (named: unknown, isLink: boolean): unknown =>
    isObject(named) && typeof named['uri'] === 'string'
      ? { ...named, uri: router.uriFor(upstream, named['uri'], isLink) }
      : named;
  const inBlock = (block: unknown): unknown => {
    if (!hasUri(block)) return block;
    return block['type'] === 'resource'
      ? { ...block, resource: own(block['resource'], false) }
      : own(block, true);
  };
  const inMessage = (message: unknown): unknown =>
    isObject(message) ? { ...message, content: inBlock(message['content']) } : message;
  return {
    ...result,
    ...(Array.isArray(content) && { content: content.map(inBlock) }),
    ...(Array.isArray(messages) && { messages: messages.map(inMessage) }),
    ...(_meta !== undefined && { _meta: withViews(_meta, (uri) => router.uriFor(upstream, uri, true)) }),
  };
}

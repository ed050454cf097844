import { types } from 'node:util';
import type { ContentBlock } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { toJsonText } from '../../codec/json-value.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { Content } from '../../method/content.ts';
import { relayedOf } from '../../method/relayed.ts';
import { dataAsText, joinParts } from '../../method/returned.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { withNumbersOf } from '../../schema/numbers.ts';
import { MAX_URI_LENGTH, type ResourceMatch } from '../catalog.ts';
import { checkContents, conform, eachWithin, META_SHAPE, type ResourceContents } from '../content-blocks.ts';
import { invalidParams, McpError, quoted } from '../../transport/mcp/errors.ts';
import { shownOptions } from '../listing.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import { readerOf, type Reader } from '../updates/reader.ts';
import type { Handler } from './handler.ts';
import { cacheHints, withCacheHints } from './lists.ts';

const RESULT = z.object({
  contents: z.array(z.unknown()),
  _meta: META_SHAPE.optional(),
  ttlMs: z.number().optional(),
  cacheScope: z.enum(['private', 'public']).optional(),
});

export function notFound({ revision }: Operation, uri: string): McpError {
  const data = { uri: uri.slice(0, MAX_URI_LENGTH) };
  return new McpError(
    Code.NoMethod,
    revision.resourceNotFound,
    `Resource not found: ${quoted(uri)}`,
    undefined,
    data,
  );
}

export function findResource(operation: Operation, { uri }: Params): ResourceMatch & { uri: string } {
  if (typeof uri !== 'string') throw invalidParams('uri must be a string.');
  const match = operation.catalog.resource(uri, operation.call.caller);
  if (match === undefined) throw notFound(operation, uri);
  // Before they are checked, since a validator's message may quote them.
  operation.call.hideMarked(match.variables);
  return { ...match, uri };
}

const target: Handler['target'] = (catalog, { uri }, caller) => catalog.resource(uri, caller)?.resource;

export const readResource: Handler = {
  target,
  run(operation, params: Params) {
    const { uri } = params;
    if (operation.catalog.views?.isFromData(uri)) return readOwnView(operation, uri as string);
    return read(operation, findResource(operation, params));
  },
  fromFilter(operation, value) {
    const { call, request } = operation;
    if (isObject(value) && Array.isArray(value['contents'])) return withCacheHints(operation, value);
    const resource = call.target as ServedMethod<'resource'> | undefined;
    return readResult(operation, resource, String(request.params['uri']), value);
  },
};

function read(operation: Operation, { resource, variables, uri }: ResourceMatch & { uri: string }): unknown {
  return operation.invoke(resource, variables, (value) =>
    value && relayedOf(resource.definition)
      ? withNumbersOf(value, relayedResult(operation, value as Params))
      : readResult(operation, resource, uri, value),
  );
}

/** A host may read it from a replica that has not loaded the caller's tools. */
async function readOwnView(operation: Operation, uri: string): Promise<unknown> {
  const { catalog, call } = operation;
  const { views, complete } = await catalog.ownViews(call);
  const match = views.match(uri, call.caller);
  if (match) return read(operation, { ...match, uri });
  if (complete) throw notFound(operation, uri);
  const message = 'Some tools cannot be loaded at present, and this may be the view of one. Retry in 1 s.';
  throw frameworkError(Code.Overload, message, { retryAfter: 1000 });
}

function readResult(
  operation: Operation,
  resource: ServedMethod<'resource'> | undefined,
  uri: string,
  value: unknown,
): object {
  if (value === undefined || value === null) throw notFound(operation, uri);
  const { mimeType, meta, cache } = resource?.definition ?? {};
  const { contents, _meta, ttlMs = cache?.ttl, cacheScope = cache?.scope } = asResult(value, uri, mimeType);
  const hints = wasAsked(operation) ? undefined : { ttl: ttlMs ?? 0, scope: cacheScope };
  const declared = meta && structuredClone(shownOptions(resource!).meta);
  const sendable = (item: unknown): ResourceContents => {
    const checked = checkContents(item, uri);
    return declared ? { ...checked, _meta: { ...declared, ...checked._meta } } : checked;
  };
  return {
    contents: eachWithin('contents', contents, sendable),
    ...(operation.revision.cacheHints && cacheHints(operation, hints)),
    ...(_meta && { _meta }),
  };
}

/** What a client was asked for must not be served to the next one from a cache. */
const wasAsked = ({ round, parked }: Operation): boolean => (round ?? parked) !== undefined;

/** An upstream's result keeps its URIs and the members that are unknown here. */
function relayedResult(operation: Operation, result: Params): object {
  const { contents, _meta, ttlMs, cacheScope, resultType: _, ...others } = result;
  const hints = {
    ttl: Number.isFinite(ttlMs) ? (ttlMs as number) : 0,
    scope: cacheScope as 'private' | 'public',
  };
  return {
    ...others,
    contents: eachWithin('contents', contents as ResourceContents[], (item) => checkContents(item, item.uri)),
    ...(operation.revision.cacheHints && cacheHints(operation, wasAsked(operation) ? undefined : hints)),
    ...(isObject(_meta) && { _meta }),
  };
}

/** What a request has subscribed to, if its answer waits for a check or an upstream. */
const unsettled = new WeakMap<Operation, { uri: string; guarded: boolean }>();

const readerIn = ({ call, client, scope }: Operation): Reader => readerOf(call.incoming, client, scope);

export const subscribe: Handler = {
  only: 'session',
  target,
  async run(operation, params: Params) {
    const { resource, uri, upstream } = findResource(operation, params);
    // A filter may have changed the URI since the request was checked.
    const denial = resource.denial(operation.call.caller);
    if (denial) throw denial;
    const guarded = operation.endpoint.readChecks.guards(resource);
    if (upstream) operation.session!.watch?.(uri, readerIn(operation));
    await operation.session!.setSubscribed(uri, true, guarded);
    if (guarded || upstream) unsettled.set(operation, { uri, guarded });
    return {};
  },
  // The check passes the filters too. Inside them, requests could each hold a connection and wait for a second.
  beforeAnswer(operation) {
    const { uri, guarded } = unsettled.get(operation) ?? {};
    if (uri === undefined) return undefined;
    const session = operation.session!;
    const checked = guarded && session.checkSubscription(uri, readerIn(operation));
    return Promise.all([checked, session.untilWatched(uri)]).then(() => undefined);
  },
};

export const unsubscribe: Handler = {
  only: 'session',
  async run({ session }, { uri }: Params) {
    if (typeof uri !== 'string') throw invalidParams('uri must be a string.');
    if (uri.length <= MAX_URI_LENGTH) await session!.setSubscribed(uri, false);
    return {};
  },
};

/** What a resource returned, in MCP's own form, which is how resources for the official SDK return it. */
function asResult(returned: unknown, uri: string, mimeType: string | undefined): z.infer<typeof RESULT> {
  const value = joinParts(returned);
  if (isReadResult(value)) return conform(RESULT, value);
  if (value instanceof Content) {
    const contents = value.blocks.map((block) => contentsOf(block, uri, mimeType));
    const text = dataAsText(value);
    if (text !== undefined) contents.push({ uri, mimeType: 'application/json', text });
    return { contents, _meta: value.meta };
  }
  if (typeof value === 'string')
    return { contents: [{ uri, mimeType: mimeType ?? 'text/plain', text: value }] };
  if (!ArrayBuffer.isView(value) && !types.isAnyArrayBuffer(value))
    return { contents: [{ uri, mimeType: mimeType ?? 'application/json', text: toJsonText(value) }] };
  const bytes = Content.resource(uri, value as Uint8Array, mimeType ?? 'application/octet-stream');
  return asResult(bytes, uri, mimeType);
}

function isReadResult(value: unknown): boolean {
  return (
    isObject(value) &&
    Array.isArray(value['contents']) &&
    Object.keys(value).every((key) => key === 'resultType' || Object.hasOwn(RESULT.shape, key)) &&
    value['contents'].every((item) => isObject(item) && 'uri' in item && ('text' in item || 'blob' in item))
  );
}

function contentsOf(block: ContentBlock, uri: string, mimeType: string | undefined): object {
  if (block.type === 'resource') return block.resource;
  if (block.type === 'text') return { uri, mimeType: mimeType ?? 'text/plain', text: block.text };
  if (block.type === 'resource_link') return { uri, mimeType: 'text/uri-list', text: block.uri };
  return { uri, mimeType: block.mimeType, blob: block.data };
}

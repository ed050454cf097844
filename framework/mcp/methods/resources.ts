import { Code } from '../../errors/rpc-error.ts';
import { Content } from '../../method/content.ts';
import { joinParts } from '../../method/returned.ts';
import { MAX_URI_LENGTH, type ResourceMatch } from '../catalog.ts';
import { invalidParams, McpError, quoted } from '../errors.ts';
import type { Params } from '../messages.ts';
import type { Operation } from '../operation.ts';
import type { Handler } from './handler.ts';
import { cacheHints } from './lists.ts';

function notFound({ revision }: Operation, uri: string): McpError {
  const data = { uri: uri.slice(0, MAX_URI_LENGTH) };
  return new McpError(
    Code.NoMethod,
    revision.resourceNotFound,
    `Resource not found: ${quoted(uri)}`,
    undefined,
    data,
  );
}

function find(operation: Operation, { uri }: Params): ResourceMatch & { uri: string } {
  if (typeof uri !== 'string') throw invalidParams('uri must be a string.');
  const match = operation.catalog.resource(uri);
  if (match === undefined) throw notFound(operation, uri);
  return { ...match, uri };
}

const target: Handler['target'] = (catalog, { uri }) => catalog.resource(uri)?.resource;

export const readResource: Handler = {
  target,
  run(operation, params: Params) {
    const { resource, variables, uri } = find(operation, params);
    return operation.invoke(resource, variables, (value) => {
      if (value === undefined || value === null) throw notFound(operation, uri);
      // What a client was asked for must not be served to the next one from a cache.
      const cache = operation.round ? undefined : resource.definition.cache;
      return {
        contents: resourceContents(value, uri, resource.definition.mimeType),
        ...(operation.revision.cacheHints && cacheHints(operation.endpoint, cache)),
      };
    });
  },
};

export const subscribe: Handler = {
  only: 'session',
  target,
  async run(operation, params: Params) {
    const { resource, uri } = find(operation, params);
    // A filter may have changed the URI since the request was checked.
    const denial = resource.denial(operation.call.caller);
    if (denial) throw denial;
    await operation.session!.setSubscribed(uri, true);
    return {};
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

function resourceContents(returned: unknown, uri: string, mimeType: string | undefined): object[] {
  const value = joinParts(returned);
  if (typeof value === 'string') return [{ uri, mimeType: mimeType ?? 'text/plain', text: value }];
  if (ArrayBuffer.isView(value)) {
    return resourceContents(
      Content.resource(uri, value as Uint8Array, mimeType ?? 'application/octet-stream'),
      uri,
      mimeType,
    );
  }
  if (!(value instanceof Content))
    return [{ uri, mimeType: mimeType ?? 'application/json', text: JSON.stringify(value) }];
  return value.blocks.map((block) => {
    if (block.type === 'resource') return block.resource;
    if (block.type === 'text') return { uri, mimeType: mimeType ?? 'text/plain', text: block.text };
    if (block.type === 'resource_link') return { uri, mimeType: 'text/uri-list', text: block.uri };
    return { uri, mimeType: block.mimeType, blob: block.data };
  });
}

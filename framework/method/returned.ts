// What a method's return value means, where taking it as JSON would silently lose it.
import { types } from 'node:util';
import type { CallToolResult } from '@modelcontextprotocol/server';
import { Code, RpcError } from '../errors/rpc-error.ts';
import { Content, contentOf } from './content.ts';

const RESULT_KEYS = new Set(['content', 'structuredContent', 'isError', '_meta']);
const BLOCK_TYPES = new Set<unknown>(['text', 'image', 'audio', 'resource', 'resource_link']);
/** Deeper than this is a cycle, or as good as one, and serializing reports it. */
const MAX_DEPTH = 128;

/** Throws a returned error, and takes a result in MCP's own form, as tools for the official SDK return, as `Content`. */
export function interpret(returned: unknown, hasOutput: boolean): unknown {
  if (typeof returned !== 'object' || returned === null) return returned;
  if (returned instanceof Error) throw returned;
  if (!isToolResult(returned, hasOutput)) return returned;
  const { content, structuredContent, isError } = returned;
  if (isError) {
    const text = content.flatMap((block) => (block.type === 'text' ? [block.text] : [])).join('\n');
    throw new RpcError(Code.Unknown, text || 'The tool failed.');
  }
  // The text copy of structured content is added later.
  const copy = JSON.stringify(structuredContent);
  return contentOf(content.filter((block) => block.type !== 'text' || block.text !== copy)).withData(
    structuredContent,
  );
}

function isToolResult(value: object, hasOutput: boolean): value is CallToolResult {
  const { content } = value as { content?: unknown };
  return (
    Array.isArray(content) &&
    // Data that merely has such a `content` stays data if an output schema says so, or if it is empty.
    ('structuredContent' in value || 'isError' in value || (!hasOutput && content.length > 0)) &&
    Object.keys(value).every((key) => RESULT_KEYS.has(key)) &&
    content.every((block: { type?: unknown } | null) => BLOCK_TYPES.has(block?.type))
  );
}

/** A list of `Content` is meant as its parts, never as their JSON. */
export function joinParts(value: unknown): unknown {
  if (!Array.isArray(value) || !value.some((part) => part instanceof Content)) return value;
  if (value.every((part) => typeof part === 'string' || part instanceof Content))
    return Content.of(...(value as (Content | string)[]));
  throw new TypeError('A list mixes Content with other values. Use Content.of(...).withData(value).');
}

/** Throws for a value that JSON would turn into `{}`. */
export function refuseLossy(value: unknown, origin: string): void {
  const visit = (item: unknown, depth: number): boolean => {
    if (typeof item !== 'object' || item === null || 'toJSON' in item || ArrayBuffer.isView(item))
      return true;
    if (depth > MAX_DEPTH) return false;
    if (Array.isArray(item)) return item.every((element) => visit(element, depth + 1));
    if (!types.isPromise(item) && !(Symbol.iterator in item) && !(Symbol.asyncIterator in item)) {
      return Object.values(item).every((member) => visit(member, depth + 1));
    }
    const kind = Object.prototype.toString.call(item).slice(8, -1);
    throw new TypeError(
      `The result of ${origin} holds a value of type ${kind}, which JSON cannot carry. Await it, or make it an object or an array.`,
    );
  };
  visit(value instanceof Content ? value.data : value, 0);
}

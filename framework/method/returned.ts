// What a method's return value means, where taking it as JSON would silently lose it.
import type { CallToolResult } from '@modelcontextprotocol/server';
import { CodecError } from '../codec/codec-error.ts';
import { toJsonText } from '../codec/json-value.ts';
import { Code, frameworkError, RpcError } from '../errors/rpc-error.ts';
import { Content, contentOf, relayedMembers } from './content.ts';

const RESULT_KEYS = new Set(['content', 'structuredContent', 'isError', '_meta', 'resultType']);
const BLOCK_TYPES = new Set<unknown>(['text', 'image', 'audio', 'resource', 'resource_link']);
const FAILED = 'The tool failed.';

/** A result with `isError`. Filters and other protocols see its text, and an MCP client gets all of its parts. */
export class FailedResult extends RpcError {
  readonly #result: Content<unknown>;

  constructor(result: Content<unknown>) {
    const texts = result.blocks.flatMap((block) => (block.type === 'text' ? [block.text] : []));
    if (texts.length === 0 && result.data !== undefined) texts.push(toJsonText(result.data));
    super(Code.Unknown, texts.join('\n') || FAILED);
    const isEmpty = result.blocks.length === 0 && result.data === undefined;
    this.#result = isEmpty && !relayedMembers(result) ? Content.text(FAILED).withMeta(result.meta) : result;
  }

  /** Not a field, so that logging the error does not write its parts. */
  get result(): Content<unknown> {
    return this.#result;
  }
}

/** An upstream's result of `prompts/get`, whose `messages` each have a block. It is sent with all its members. */
export class RelayedPrompt {
  constructor(readonly result: Record<string, unknown>) {}
}

/** Throws a returned error, and takes a result in MCP's own form, as tools for the official SDK return, as `Content`. */
export function interpret(returned: unknown, hasOutput: boolean): unknown {
  if (typeof returned !== 'object' || returned === null) return returned;
  if (returned instanceof Error) throw returned;
  if (!isToolResult(returned, hasOutput))
    return hasOutput ? returned : (failureWithMore(returned) ?? returned);
  const { content = [], structuredContent: data, isError, _meta } = returned;
  // The author's own copy of the data is made again later, from what the output schema has let through.
  const blocks = data === undefined ? content : withoutCopy(content, data);
  const copy = blocks.length < content.length || !blocks.some(({ type }) => type === 'text');
  const result = contentOf(blocks).withData(data, { copy }).withMeta(_meta);
  return isError ? new FailedResult(result) : result;
}

/** Keys of the author's own beside `isError: true` must not turn a failure into data. They are sent as text. */
function failureWithMore(value: { isError?: unknown; content?: unknown }): unknown {
  if (value.isError !== true || !Array.isArray(value.content)) return undefined;
  const members = (known: boolean): object =>
    Object.fromEntries(Object.entries(value).filter(([key]) => RESULT_KEYS.has(key) === known));
  const content = [...(value.content as unknown[]), { type: 'text', text: toJsonText(members(false)) }];
  const result = { ...members(true), content };
  return isToolResult(result, false) ? interpret(result, false) : undefined;
}

function withoutCopy(blocks: CallToolResult['content'], data: unknown): CallToolResult['content'] {
  let json: string | undefined;
  const isCopy = (text: unknown): boolean =>
    typeof text === 'string' && /^[[{]/.test(text) && text === (json ??= toJsonText(data));
  return blocks.filter((block) => block.type !== 'text' || !isCopy(block.text));
}

function isToolResult(value: object, hasOutput: boolean): value is Partial<CallToolResult> {
  const { content = 'structuredContent' in value ? [] : undefined } = value as { content?: unknown };
  return (
    Array.isArray(content) &&
    // Data that merely has such a `content` stays data if an output schema says so.
    (!hasOutput || 'structuredContent' in value || 'isError' in value) &&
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

/** The data of `content` as JSON text, for a resource or a prompt, which have no structured content. */
export function dataAsText({ data, copy }: Content<unknown>): string | undefined {
  if (data === undefined) return undefined;
  if (copy === false) throw new CodecError('only a tool can send data with no copy as text.');
  return toJsonText(data);
}

/** What was thrown while a result was encoded. A `CodecError` becomes error 2, which names the field to the caller. */
export function encodeError(thrown: unknown, what = 'result'): unknown {
  if (!(thrown instanceof CodecError)) return thrown;
  return frameworkError(Code.Encode, `Cannot encode the ${what}: ${thrown.message}`, { cause: thrown });
}

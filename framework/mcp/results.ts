// Turns what a method returned into the result of the revision that asked.
import type { ContentBlock } from '@modelcontextprotocol/server';
import { Content, type Message } from '../method/content.ts';
import type { ServedMethod } from '../method/served-method.ts';
import { wrapsOutput } from './listing.ts';
import type { Revision } from './revisions.ts';

const text = (value: string): ContentBlock => ({ type: 'text', text: value });

/** A block of a type that the client would fail to parse becomes one that it can. */
function shape(block: ContentBlock, revision: Revision): ContentBlock {
  if (block.type === 'audio' && !revision.audio) {
    return {
      type: 'resource',
      resource: { uri: 'audio:inline', mimeType: block.mimeType, blob: block.data },
    };
  }
  if (block.type === 'resource_link' && !revision.resourceLinks) {
    return text(
      `${block.title ?? block.name}: ${block.uri}${block.description ? `\n${block.description}` : ''}`,
    );
  }
  return block;
}

/** A list of `Content` is meant as its parts, never as their JSON. */
function joinParts(value: unknown): unknown {
  if (!Array.isArray(value) || !value.some((part) => part instanceof Content)) return value;
  if (value.every((part) => typeof part === 'string' || part instanceof Content))
    return Content.of(...(value as (Content | string)[]));
  throw new TypeError('A list mixes Content with other values. Use Content.of(...).withData(value).');
}

/** The JSON of a tool's result. It is built as text so that the value is serialized once for both of its copies. */
export function toolResult(returned: unknown, tool: ServedMethod | undefined, revision: Revision): string {
  const value = joinParts(returned);
  const rich = value instanceof Content;
  const data: unknown = rich ? value.data : value;
  if (ArrayBuffer.isView(data))
    throw new TypeError('A tool returned bytes. Wrap them in Content.image, .audio or .resource.');
  const schema = tool?.rules.output?.json;
  const json = data === undefined ? undefined : (JSON.stringify(data) as string | undefined);

  let blocks: ContentBlock[] = rich ? value.blocks.map((block) => shape(block, revision)) : [];
  if (json !== undefined) blocks.push(text(typeof data === 'string' ? data : json));

  let structured: string | undefined;
  if (json !== undefined && revision.structuredOutput) {
    if (schema) structured = wrapsOutput(schema, revision) ? `{"result":${json}}` : json;
    else if (json[0] === '{' || (json[0] === '[' && revision.anyOutput)) structured = json;
  }

  const limit = tool?.rules.policy?.max_result_size;
  if (limit !== undefined)
    blocks = fit(blocks, limit, tool!, json !== undefined && (typeof data !== 'string' || !!schema));
  // Serializing one string is much cheaper than serializing a list that holds it.
  const [only] = blocks;
  const content =
    !rich && blocks.length === 1 && only?.type === 'text'
      ? `[{"type":"text","text":${JSON.stringify(only.text)}}]`
      : JSON.stringify(blocks);
  return `{"content":${content}${structured === undefined ? '' : `,"structuredContent":${structured}`}}`;
}

/** Shortens text to the limit. Cutting anything else would corrupt it, so that is refused. */
function fit(blocks: ContentBlock[], limit: number, tool: ServedMethod, structured: boolean): ContentBlock[] {
  const sizeOf = (block: ContentBlock): number =>
    Buffer.byteLength(block.type === 'text' ? block.text : JSON.stringify(block));
  const size = blocks.reduce((sum, block) => sum + sizeOf(block), 0);
  if (size <= limit) return blocks;
  let room = blocks.reduce((left, block) => left - (block.type === 'text' ? 0 : sizeOf(block)), limit);
  if (structured || room < 0) throw tool.oversized(size);
  const kept = blocks.flatMap((block): ContentBlock[] => {
    if (block.type !== 'text') return [block];
    const { read, written } = new TextEncoder().encodeInto(block.text, new Uint8Array(room));
    room = read < block.text.length ? 0 : room - written;
    return read === 0 ? [] : [{ ...block, text: block.text.slice(0, read) }];
  });
  return [...kept, text(`[Shortened from ${size} to ${limit} bytes. Ask for less to see the rest.]`)];
}

export function promptMessages(value: unknown, revision: Revision): object[] {
  const messages = (Array.isArray(value) ? value : [{ role: 'user', content: value }]) as Message[];
  return messages.flatMap(({ role, content }) => {
    if (
      (role !== 'user' && role !== 'assistant') ||
      (typeof content !== 'string' && !(content instanceof Content))
    ) {
      throw new TypeError('A prompt returns a string, Content, or a list of { role, content }.');
    }
    return Content.of(content).blocks.map((block) => ({ role, content: shape(block, revision) }));
  });
}

export function resourceContents(returned: unknown, uri: string, mimeType: string | undefined): object[] {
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

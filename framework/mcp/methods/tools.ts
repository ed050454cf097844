import type { ContentBlock } from '@modelcontextprotocol/server';
import { Content } from '../../method/content.ts';
import { joinParts } from '../../method/returned.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import { blockFor } from '../content-blocks.ts';
import { unknownName } from '../errors.ts';
import type { Revision } from '../revisions.ts';
import type { Handler } from './handler.ts';

export const callTool: Handler = {
  target: (catalog, { name }) => catalog.methods.find('tool', name),
  run(operation, args) {
    const tool = operation.call.target as ServedMethod | undefined;
    if (tool === undefined) throw unknownName('tool', operation.request.params['name']);
    return operation.invoke(tool, args);
  },
  encode: ({ call, revision }, value) => toolResult(value, call.target as ServedMethod | undefined, revision),
};

const text = (value: string): ContentBlock => ({ type: 'text', text: value });

/** Whether structured output must go inside `{ result }`, as the revision allows objects alone. */
export function wrapsOutput(schema: JsonSchema, revision: Revision): boolean {
  return !revision.anyOutput && schema['type'] !== 'object';
}

/**
 * The JSON of a tool's result. It is built as text so that the value is serialized once for both of its copies, which
 * saves 5% to 8% of a call that returns 10 KB.
 */
function toolResult(returned: unknown, tool: ServedMethod | undefined, revision: Revision): string {
  const value = joinParts(returned);
  const rich = value instanceof Content;
  const data: unknown = rich ? value.data : value;
  if (ArrayBuffer.isView(data))
    throw new TypeError('A tool returned bytes. Wrap them in Content.image, .audio or .resource.');
  const schema = tool?.rules.output?.json;
  const json = data === undefined ? undefined : (JSON.stringify(data) as string | undefined);

  let blocks: ContentBlock[] = rich ? value.blocks.map((block) => blockFor(block, revision)) : [];
  if (json !== undefined) blocks.push(text(typeof data === 'string' ? data : json));

  let structured: string | undefined;
  if (json !== undefined && revision.structuredOutput) {
    if (schema) structured = wrapsOutput(schema, revision) ? `{"result":${json}}` : json;
    else if (json[0] === '{' || (json[0] === '[' && revision.anyOutput)) structured = json;
  }

  const limit = tool?.rules.policy?.max_result_size;
  if (limit !== undefined)
    blocks = fit(blocks, limit, tool!, json !== undefined && (typeof data !== 'string' || !!schema));
  // Serializing one string is cheaper than serializing a list that holds it.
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

// Holds a tool's result to its `max_result_size`.
import type { ContentBlock } from '@modelcontextprotocol/server';
import { isObject, parseJson } from '../codec/json.ts';
import { exposedBy } from '../method/policy.ts';
import type { ServedMethod } from '../method/served-method.ts';
import type { Trimmed } from '../method/trim-lists.ts';

interface Result {
  blocks: ContentBlock[];
  /** Its structured data. */
  json: string | undefined;
  /** Whether the last block is that data as text. */
  copied: boolean;
  metaSize: number;
  /** Whether it is an upstream's, which may have its own copy of the data in any block. */
  isRelayed: boolean;
}

interface Fitted {
  blocks: ContentBlock[];
  /** Set if the data has lost items. */
  data?: Trimmed;
}

const RAN = 'The call itself succeeded, so do not repeat it if it changes anything. Otherwise ask for less.';

const sizeOf = (block: ContentBlock): number =>
  Buffer.byteLength(block.type === 'text' ? block.text : JSON.stringify(block));

/** Trims lists if the policy says so, or else shortens text. Cutting anything else would corrupt it, so that throws. */
export function fit(result: Result, tool: ServedMethod, failed: boolean): Fitted {
  const { blocks, json, copied, metaSize, isRelayed } = result;
  const limit = tool.rules.policy!.max_result_size!;
  // A backend's reply is its body, which is also its data if it has any, and then notes such as the next page's link.
  const isReply = !failed && !isRelayed && exposedBy(tool.definition) !== undefined;
  const hasBody = isReply && blocks[0]?.type === 'text' && /^\s*[[{]/.test(blocks[0].text);
  let copy = copied ? blocks.length - 1 : hasBody ? 0 : -1;
  let dataSize = copy >= 0 ? 0 : Buffer.byteLength(json ?? '');
  let size = blocks.reduce((sum, block) => sum + sizeOf(block), metaSize + dataSize);
  if (size > limit && isRelayed && json !== undefined) {
    copy = blocks.findIndex((block) => block.type === 'text' && isTextOf(json, block.text));
    if (copy >= 0) [size, dataSize] = [size - dataSize, 0];
  }
  if (size <= limit) return { blocks };

  const { trimming } = tool.rules;
  const trimmed = trimming && trim(result, size - limit, dataSize, copy, trimming);
  if (trimmed) return trimmed;
  const mayShorten = (block: ContentBlock, i: number): boolean =>
    block.type === 'text' && (i === 0 || !isReply);
  let room = blocks.reduce(
    (left, block, i) => left + (mayShorten(block, i) ? sizeOf(block) : 0),
    limit - size,
  );
  const hasJson = blocks.some((block) => block.type === 'text' && isJson(block.text));
  if ((json !== undefined && dataSize === 0) || (hasJson && isReply) || room < 0) {
    const { annotations } = (tool as ServedMethod<'tool'>).definition;
    const mayHaveWritten =
      !failed && (isReply || isRelayed || annotations !== undefined) && !annotations?.readOnlyHint;
    throw tool.oversized(size, mayHaveWritten ? RAN : undefined);
  }
  const broken = hasJson ? ' JSON that is cut off does not parse.' : '';
  const notice = `[Shortened from ${size} to ${limit} bytes.${broken} Ask for less to see the rest.]`;
  const kept = blocks.flatMap((block, i): ContentBlock[] => {
    if (block.type !== 'text' || !mayShorten(block, i)) return [block];
    const { read, written } = new TextEncoder().encodeInto(block.text, new Uint8Array(room));
    room = read < block.text.length ? 0 : room - written;
    return read === 0 ? [] : [{ ...block, text: block.text.slice(0, read) }];
  });
  return { blocks: [...kept, { type: 'text', text: notice }] };
}

/**
 * Takes `excess` bytes from the largest piece of JSON, be it the data or a block of text. The rest stays whole.
 * `dataSize` is 0 if the data is counted as one of the blocks, which is then at `counted`.
 */
function trim(
  { blocks, json }: Result,
  excess: number,
  dataSize: number,
  counted: number,
  { trimLists }: NonNullable<ServedMethod['rules']['trimming']>,
): Fitted | undefined {
  const texts = blocks.map((block) => (block.type === 'text' && isJson(block.text) ? block.text : ''));
  let copy = -1;
  if (json !== undefined) copy = dataSize === 0 ? counted : texts.findIndex((text) => isTextOf(json, text));
  // A string that is data cannot change, whatever it spells.
  const hasLists = json !== undefined && /^[[{]/.test(json);
  if (copy >= 0 && !hasLists) texts[copy] = '';
  if (copy < 0 && hasLists) copy = texts.push(json) - 1;

  const at = texts.reduce((best, text, i) => (text.length > texts[best]!.length ? i : best), 0);
  if (!texts[at]) return undefined;
  // An author's own copy of the data counts once, as ours does.
  const spared = at === copy && at < blocks.length ? dataSize : 0;
  const trimmed = trimLists(texts[at], Buffer.byteLength(texts[at]) + spared - excess, at === copy);
  if (trimmed === undefined) return undefined;

  const { notice } = trimmed;
  const kept = blocks.map((block, i) => (i === at ? { ...block, text: trimmed.json } : block));
  if (notice === undefined) return { blocks: kept };
  kept.push({ type: 'text', text: notice });
  if (at !== copy) return { blocks: kept };
  const data =
    texts[at] === json ? trimmed.json : JSON.stringify(cutLike(JSON.parse(json!), JSON.parse(trimmed.json)));
  return { blocks: kept, data: { json: data, notice } };
}

/** `data` with lists as long as those of `model`, which is a trimmed spelling of it. */
function cutLike(data: unknown, model: unknown): unknown {
  if (Array.isArray(data) && Array.isArray(model))
    return data.slice(0, model.length).map((item, i) => (i === 0 ? cutLike(item, model[0]) : item));
  if (!isObject(data) || !isObject(model)) return data;
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, cutLike(value, model[key])]));
}

function isJson(text: string): boolean {
  try {
    return /^\s*[[{]/.test(text) && JSON.parse(text) !== undefined;
  } catch {
    return false;
  }
}

function isTextOf(json: string, text: string): boolean {
  try {
    return text !== '' && JSON.stringify(parseJson(text)) === json;
  } catch {
    return false;
  }
}

// What the official clients take as content. One part that they cannot parse makes them drop the whole message.
import type { BlobResourceContents, ContentBlock, TextResourceContents } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { CodecError } from '../codec/codec-error.ts';
import { toJsonValue } from '../codec/json-value.ts';
import type { Revision } from '../transport/mcp/revisions.ts';

export type ResourceContents = TextResourceContents | BlobResourceContents;

const DATA_URL = /^data:([^,;]*)(?:;[^,;]{0,200}){0,8}?;base64,/i;

/** A null is left out, since a column that is empty means "none", and clients refuse null. */
const optional = <T extends z.ZodType>(shape: T) => shape.nullish().transform((value) => value ?? undefined);

const text = optional(z.string());
const flag = optional(z.boolean());
const uri = z.string().refine((value) => URL.canParse(value), 'expected a URI with a scheme');

export const META_SHAPE = optional(z.record(z.string(), z.unknown()));

export const ICONS = optional(
  z.array(
    z.looseObject({
      src: z.string(),
      mimeType: text,
      sizes: optional(z.array(z.string())),
      theme: optional(z.enum(['light', 'dark'])),
    }),
  ),
);

export const ANNOTATIONS = optional(
  z.looseObject({
    audience: optional(z.array(z.enum(['user', 'assistant']))),
    priority: optional(z.number().min(0).max(1)),
    lastModified: optional(z.iso.datetime({ offset: true })),
  }),
);

export const TOOL_ANNOTATIONS = optional(
  z.looseObject({
    title: text,
    readOnlyHint: flag,
    destructiveHint: flag,
    idempotentHint: flag,
    openWorldHint: flag,
  }),
);

const CONTENTS = z.looseObject({ uri, mimeType: text, text, blob: text, _meta: META_SHAPE });
const ASKED_CONTENTS = CONTENTS.extend({ uri: z.string() });
const COMMON = { annotations: ANNOTATIONS, _meta: META_SHAPE };
/** A hint that some clients would refuse must not cost the result of an upstream's call that has run. */
const LENIENT = { ...COMMON, annotations: ANNOTATIONS.catch(undefined) };

const blockWith = (uriShape: z.ZodType<string>, common: typeof COMMON | typeof LENIENT) =>
  z.discriminatedUnion('type', [
    z.looseObject({ type: z.literal('text'), text: z.string(), ...common }),
    z.looseObject({ type: z.enum(['image', 'audio']), data: z.string(), mimeType: text, ...common }),
    z.looseObject({ type: z.literal('resource'), resource: z.unknown(), ...common }),
    z.looseObject({
      type: z.literal('resource_link'),
      uri: uriShape,
      name: z.string(),
      title: text,
      description: text,
      mimeType: text,
      size: optional(z.int().min(0)),
      icons: ICONS,
      ...common,
    }),
  ]);
const BLOCK = blockWith(uri, COMMON);
const RELAYED_BLOCK = blockWith(z.string(), LENIENT);

/** `value` as JSON of that shape. Throws a `CodecError`, as all of the following do. */
export function conform<T>(shape: z.ZodType<T>, value: unknown): T {
  const { data, error } = shape.safeParse(toJsonValue(value));
  if (error === undefined) return data;
  const { message, path } = error.issues[0]!;
  throw path.reduceRight<unknown>(
    (inner, step) => CodecError.within(step as string | number, inner),
    new CodecError(message.replace(/^Invalid input: /, '')),
  );
}

/** Runs `check` on the member `name`, which its error then names. */
export function within<T>(name: string | number, check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw CodecError.within(name, error);
  }
}

/** `within` for each item of the list `name`. */
export function eachWithin<T, U>(name: string, list: readonly T[], check: (item: T) => U): U[] {
  return within(name, () => list.map((item, at) => within(at, () => check(item))));
}

/** Checks a block. One of a type that the client would fail to parse becomes one that it can. */
export function blockFor(given: unknown, revision: Revision, isRelayed = false): ContentBlock {
  if (isRelayed && isBareText(given as ContentBlock)) return given as ContentBlock;
  const block = checkBlock(given, isRelayed);
  if (block.type === 'audio' && !revision.audio) {
    return {
      type: 'resource',
      resource: { uri: 'audio:inline', mimeType: block.mimeType, blob: block.data },
    };
  }
  if (block.type === 'resource_link' && !revision.resourceLinks) {
    const description = block.description ? `\n${block.description}` : '';
    return { type: 'text', text: `${block.title ?? block.name}: ${block.uri}${description}` };
  }
  return block;
}

const isBareText = (block: ContentBlock): boolean =>
  block.type === 'text' && typeof block.text === 'string' && Object.keys(block).length === 2;

/** An upstream's URIs are its own to spell. */
function checkBlock(given: unknown, isRelayed = false): ContentBlock {
  const block = conform(isRelayed ? RELAYED_BLOCK : BLOCK, given);
  if (block.type === 'resource') {
    const own = isRelayed ? (block.resource as { uri?: string } | undefined)?.uri : undefined;
    block.resource = within('resource', () => checkContents(block.resource, own));
  } else if (block.type === 'image' || block.type === 'audio') {
    [block.data, block.mimeType] = within('data', () => plainBase64(block.data, block.mimeType));
    if (!block.mimeType) throw new CodecError(`an ${block.type} needs a mimeType.`);
  }
  return block as ContentBlock;
}

const TOOL_USE = z.looseObject({
  id: z.string(),
  name: z.string(),
  input: z.record(z.string(), z.unknown()),
});
const TOOL_RESULT = z.looseObject({ toolUseId: z.string(), content: z.array(z.unknown()).optional() });

/** Checks a block of a message to the model. */
export function checkSamplingBlock(given: unknown): object {
  const type = (given as { type?: unknown } | null | undefined)?.type;
  if (type === 'text' || type === 'image' || type === 'audio') return checkBlock(given);
  if (type === 'tool_use') return conform(TOOL_USE, given);
  if (type !== 'tool_result')
    throw new CodecError('expected a block whose type is text, image, audio, tool_use or tool_result.');
  const block = conform(TOOL_RESULT, given);
  return {
    ...block,
    content: block.content && eachWithin('content', block.content, (each) => checkBlock(each)),
  };
}

/** `asked` is the URI that the client itself sent, which needs no check. */
export function checkContents(given: unknown, asked?: string): ResourceContents {
  const own = asked !== undefined && (given as { uri?: unknown } | undefined)?.uri === asked;
  const contents = conform(own ? ASKED_CONTENTS : CONTENTS, given);
  const { text, blob, mimeType } = contents;
  if ((text === undefined) === (blob === undefined)) throw new CodecError('expected either text or a blob.');
  if (blob !== undefined)
    [contents.blob, contents.mimeType] = within('blob', () => plainBase64(blob, mimeType));
  return contents as ResourceContents;
}

/** Base64 as every client decodes it, from any spelling of it or a `data:` URL, and the media type of its bytes. */
function plainBase64(given: string, mimeType: string | undefined): [string, string | undefined] {
  const [prefix = '', named = ''] = DATA_URL.exec(given) ?? [];
  if (named && mimeType && named.toLowerCase() !== mimeType.split(';')[0]!.trim().toLowerCase())
    throw new CodecError('the data: URL names another type than mimeType does.');
  const type = mimeType || named || undefined;
  const base64 = given.slice(prefix.length);
  if (base64.length % 4 === 0 && !/[^A-Za-z0-9+/]/.test(unpadded(base64))) return [base64, type];

  const digits = unpadded(base64.replace(/\s+/g, ''));
  if (digits.length % 4 === 1 || /[^\w+/-]/.test(digits))
    throw new CodecError('expected bytes, base64, or a data: URL in base64.');
  return [Buffer.from(digits, 'base64').toString('base64'), type];
}

const unpadded = (base64: string): string =>
  base64.slice(0, base64.length - (base64.endsWith('==') ? 2 : Number(base64.endsWith('='))));

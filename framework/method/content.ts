import type { Annotations, ContentBlock, ResourceLink } from '@modelcontextprotocol/server';
import { isObject } from '../codec/json.ts';
import { withNumbersOf } from '../schema/numbers.ts';

/** Bytes, or text that is already base64 or a `data:` URL. */
type Binary = Uint8Array | string;

/** Anything but a view is checked, and converted if it can be, when the result is sent. */
const base64 = (data: Binary): string =>
  ArrayBuffer.isView(data)
    ? Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64')
    : data;

type Meta = Readonly<Record<string, unknown>>;

/** Content made of blocks that are already in MCP's form. */
export let contentOf: (blocks: readonly ContentBlock[]) => Content;

/** An upstream's result, which is sent as it came. `whole` is that result, of which the rest are parts. */
export let relayedContent: (
  blocks: readonly ContentBlock[],
  data: unknown,
  meta: Meta | undefined,
  whole: Meta,
) => Content<unknown>;

/** That result, or undefined unless it is an upstream's. */
export let relayedMembers: (content: Content<unknown>) => Meta | undefined;

/** A result that is more than a plain value: images, audio, resources, or several parts. */
export class Content<Data = undefined> {
  #relayed: Meta | undefined;

  private constructor(
    readonly blocks: readonly ContentBlock[],
    /** The structured result, which the tool's `output` checks. */
    readonly data: Data,
    /** The result's `_meta`. */
    readonly meta?: Meta,
    /** False if the data is not also sent as text. */
    readonly copy?: boolean,
  ) {}

  static {
    // The build renames a class that refers to itself.
    Object.defineProperty(this, 'name', { value: 'Content' });
    contentOf = (blocks) => new Content(blocks, undefined);
    relayedContent = (blocks, data, meta, whole) => new Content(blocks, data, meta, false).#from(whole);
    relayedMembers = (content) => content.#relayed;
  }

  static text(text: string, annotations?: Annotations): Content {
    return new Content([{ type: 'text', text, annotations }], undefined);
  }

  static image(data: Binary, mimeType: string, annotations?: Annotations): Content {
    return new Content([{ type: 'image', data: base64(data), mimeType, annotations }], undefined);
  }

  static audio(data: Binary, mimeType: string, annotations?: Annotations): Content {
    return new Content([{ type: 'audio', data: base64(data), mimeType, annotations }], undefined);
  }

  /** Points to a resource that the client can read. */
  static link(link: Omit<ResourceLink, 'type'>): Content {
    return new Content([{ type: 'resource_link', ...link }], undefined);
  }

  /** Carries a resource's contents: a string as text, bytes as a blob. */
  static resource(
    uri: string,
    body: string | Uint8Array,
    mimeType?: string,
    annotations?: Annotations,
  ): Content {
    const resource =
      typeof body === 'string' ? { uri, mimeType, text: body } : { uri, mimeType, blob: base64(body) };
    return new Content([{ type: 'resource', resource, annotations }], undefined);
  }

  /** Several parts in order. A string is text. The `_meta` and the data of a part become those of the whole. */
  static of(...parts: (Content | string)[]): Content {
    const contents = parts.map((part) => (typeof part === 'string' ? Content.text(part) : part));
    const [carrier, another] = contents.filter(({ data }) => data !== undefined);
    if (another) throw new TypeError('Several parts have data. Use Content.of(...).withData(value).');
    const inOrder = contents.flatMap(({ blocks }) => blocks);
    const joined = new Content(inOrder, carrier?.data, undefined, carrier?.copy);
    return contents.reduce((all, { meta }) => all.withMeta(meta), joined);
  }

  /** The same parts, with a structured result beside them. With `copy: false` it is not added to them as text. */
  withData<T>(data: T, { copy = this.copy }: { copy?: boolean } = {}): Content<T> {
    return new Content(this.blocks, data, this.meta, copy).#from(this.#relayed);
  }

  /** The same, with these entries in the result's `_meta`, which is for the client and not for the model. */
  withMeta(meta: Meta | undefined): Content<Data> {
    if (meta === undefined || meta === null) return this;
    if (!isObject(meta) || Symbol.iterator in meta)
      throw new TypeError("A result's _meta is a plain object.");
    const merged = withNumbersOf(this.meta, { ...this.meta, ...meta });
    return new Content(this.blocks, this.data, merged, this.copy).#from(this.#relayed);
  }

  #from(relayed: Meta | undefined): this {
    this.#relayed = relayed;
    return this;
  }
}

/** One message of a prompt. */
export interface Message {
  role: 'user' | 'assistant';
  content: string | Content;
}

import type { Annotations, ContentBlock, ResourceLink } from '@modelcontextprotocol/server';

/** Bytes, or text that is already base64. */
type Binary = Uint8Array | string;

const base64 = (data: Binary): string =>
  typeof data === 'string'
    ? data
    : Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64');

/** Content made of blocks that are already in MCP's form. */
export let contentOf: (blocks: readonly ContentBlock[]) => Content;

/** A result that is more than a plain value: images, audio, resources, or several parts. */
export class Content<Data = undefined> {
  private constructor(
    readonly blocks: readonly ContentBlock[],
    /** The structured result, which the tool's `output` checks. */
    readonly data: Data,
  ) {}

  static {
    // The build renames a class that refers to itself.
    Object.defineProperty(this, 'name', { value: 'Content' });
    contentOf = (blocks) => new Content(blocks, undefined);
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

  /** Several parts in order. A string is text. */
  static of(...parts: (Content | string)[]): Content {
    return new Content(
      parts.flatMap((part) => (typeof part === 'string' ? Content.text(part) : part).blocks),
      undefined,
    );
  }

  /** The same parts, with a structured result beside them. */
  withData<T>(data: T): Content<T> {
    return new Content(this.blocks, data);
  }
}

/** One message of a prompt. */
export interface Message {
  role: 'user' | 'assistant';
  content: string | Content;
}

import { bodyOf, type Body } from '../../log/access-log.ts';

/** The size of a body that passes by, and a copy of its start. */
export class Capture {
  size = 0;
  #kept = 0;
  #chunks: (Buffer | string)[] = [];

  constructor(private readonly limit: number) {}

  get isFull(): boolean {
    return this.size > this.limit;
  }

  /** A string is taken as UTF-8. */
  add(chunk: Uint8Array | string, size: number): void {
    this.size += size;
    const room = this.limit - this.#kept;
    if (room <= 0 || size === 0) return;
    // Bytes are copied, since their owner may reuse them.
    this.#chunks.push(
      typeof chunk === 'string' ? chunk.slice(0, room) : Buffer.from(chunk.subarray(0, room)),
    );
    this.#kept += size;
  }

  /** Gives the body and lets go of the copy. */
  take(contentType: unknown, contentEncoding: unknown, size = this.size): Body | undefined {
    const chunks = this.#chunks;
    this.#chunks = [];
    this.#kept = this.limit;
    if (size === 0) return undefined;
    const [first] = chunks;
    if (chunks.length === 1 && typeof first === 'string') return { text: first, size };
    const head =
      chunks.length === 1 ? (first as Buffer) : Buffer.concat(chunks.map((chunk) => Buffer.from(chunk)));
    return bodyOf(head, size, {
      contentType: contentType as string,
      contentEncoding: contentEncoding as string,
    });
  }
}

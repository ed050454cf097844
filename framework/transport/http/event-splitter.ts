import { StringDecoder } from 'node:string_decoder';
import type { Body } from '../../log/body.ts';

const LINE_END = /\r\n|\n|\r/g;

/** Finds the events of an SSE stream however its writes are cut, keeping the start of each. Comments are dropped. */
export class EventSplitter {
  #decoder: StringDecoder | undefined;
  #text = '';
  #size = 0;
  #line: 'start' | 'comment' | 'field' = 'start';
  #afterCr = false;

  constructor(
    private readonly limit: number,
    private readonly emit: (event: Body) => void,
  ) {}

  add(chunk: Uint8Array | string): void {
    const text = typeof chunk === 'string' ? chunk : (this.#decoder ??= new StringDecoder()).write(chunk);
    if (text === '') return;
    let start = this.#afterCr && text[0] === '\n' ? 1 : 0;
    this.#afterCr = text.endsWith('\r');
    for (const { index, 0: end } of text.matchAll(LINE_END)) {
      if (index < start) continue;
      this.#append(text.slice(start, index));
      if (this.#line === 'start') this.flush();
      this.#line = 'start';
      start = index + end.length;
    }
    this.#append(text.slice(start));
  }

  flush(): void {
    if (this.#size > 0) this.emit({ text: this.#text, size: this.#size });
    this.#text = '';
    this.#size = 0;
  }

  #append(part: string): void {
    if (part === '') return;
    const opensField = this.#line === 'start' && this.#size > 0;
    if (this.#line === 'start') this.#line = part[0] === ':' ? 'comment' : 'field';
    if (this.#line === 'comment') return;
    const piece = opensField ? `\n${part}` : part;
    this.#size += Buffer.byteLength(piece);
    this.#text += piece.slice(0, Math.max(0, this.limit - this.#text.length));
  }
}

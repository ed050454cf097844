import { StringDecoder } from 'node:string_decoder';
import type { Body } from '../../log/body.ts';

const LINE_END = /\r\n|\n|\r/g;

export interface EventFields {
  event?: string;
  data?: string;
  id?: string;
  /** Milliseconds to wait before connecting again. */
  retry?: number;
}

/** Reads the text of one event, as `EventSplitter` emits it. */
export function fieldsOf(text: string): EventFields {
  const fields: EventFields = {};
  for (const line of text.split('\n')) {
    const [head, name] = /^\ufeff?(event|data|id|retry)(?:: ?|$)/.exec(line) ?? [];
    if (head === undefined) continue;
    const value = line.slice(head.length);
    if (name === 'data') fields.data = fields.data === undefined ? value : `${fields.data}\n${value}`;
    else if (name !== 'retry') fields[name as 'event' | 'id'] = value;
    else if (/^\d+$/.test(value)) fields.retry = Number(value);
  }
  return fields;
}

/** Finds the events of an SSE stream however its writes are cut, keeping the start of each. Comments are dropped. */
export class EventSplitter {
  #decoder: StringDecoder | undefined;
  #text = '';
  #size = 0;
  #line: 'start' | 'comment' | 'field' = 'start';
  #afterCr = false;
  /** What is kept of this event. */
  #limit = 0;
  /** Whether the start of this event was skipped. Secrets could not be found in the rest. */
  #headless = false;

  constructor(
    private readonly limit: () => number,
    private readonly emit: (event: Body) => void,
    /** Gets all of an event that is over the limit, in pieces. */
    private readonly overflow?: (piece: string) => void,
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

  /** Passes over a chunk without reading it, and drops the event that it may have left unfinished. */
  skip(chunk: Uint8Array | string): void {
    if (chunk.length === 0) return;
    const isLineFeed = (at: number): boolean => chunk.at(at) === '\n' || chunk.at(at) === 0x0a;
    this.#headless = !(isLineFeed(-1) && isLineFeed(-2));
    this.#line = this.#headless ? 'field' : 'start';
    this.#afterCr = false;
    this.#decoder = undefined;
    this.#text = '';
    this.#size = 0;
  }

  flush(): void {
    if (this.#size > 0 && !this.#headless) this.emit({ text: this.#text, size: this.#size });
    this.#headless = false;
    this.#text = '';
    this.#size = 0;
  }

  #append(part: string): void {
    if (part === '') return;
    const opensField = this.#line === 'start' && this.#size > 0;
    if (this.#line === 'start') this.#line = part[0] === ':' ? 'comment' : 'field';
    if (this.#line === 'comment') return;
    const piece = opensField ? `\n${part}` : part;
    if (this.#size === 0) this.#limit = this.limit();
    const wasOver = this.#size > this.#limit;
    this.#size += Buffer.byteLength(piece);
    if (this.#size > this.#limit) this.overflow?.(wasOver ? piece : this.#text + piece);
    this.#text += piece.slice(0, Math.max(0, this.#limit - this.#text.length));
  }
}

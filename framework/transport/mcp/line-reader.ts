import { Chunks } from '../../runtime/chunks.ts';

const NEWLINE = 0x0a;

/** Takes the rest of a line that is over the limit. */
export interface Overflow {
  add(part: Buffer): void;
  end(): void;
}

/** Splits bytes into lines. A line over the limit is reported as soon as it is, and the rest of it is skipped. */
export class LineReader {
  readonly #line = new Chunks();
  #state: 'between' | 'reading' | 'skipping' = 'between';
  /** A line keeps the limit that it began under. */
  #limit = 0;
  #overflow: Overflow | void = undefined;

  constructor(
    private readonly limit: () => number,
    private readonly onLine: (line: Buffer) => void,
    private readonly onTooLong: (begun: Buffer) => Overflow | void,
  ) {}

  push(chunk: Buffer): void {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      this.#keep(chunk.subarray(start, end));
      this.flush();
      start = end + 1;
    }
    if (start < chunk.length) this.#keep(chunk.subarray(start));
  }

  /** Ends the current line. */
  flush(): void {
    const wasReading = this.#state === 'reading';
    this.#state = 'between';
    if (wasReading) this.onLine(this.#line.take());
    this.#overflow?.end();
    this.#overflow = undefined;
  }

  #keep(part: Buffer): void {
    if (this.#state === 'skipping') return this.#overflow?.add(part);
    if (this.#state === 'between') this.#limit = this.limit();
    this.#state = 'reading';
    this.#line.add(part);
    if (this.#line.size <= this.#limit) return;
    this.#state = 'skipping';
    this.#overflow = this.onTooLong(this.#line.take());
  }
}

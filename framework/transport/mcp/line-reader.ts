import { Chunks } from '../../runtime/chunks.ts';

const NEWLINE = 0x0a;

/** Splits bytes into lines. A line over the limit is reported as soon as it is, and the rest of it is skipped. */
export class LineReader {
  readonly #line = new Chunks();
  #state: 'between' | 'reading' | 'skipping' = 'between';
  /** A line keeps the limit that it began under. */
  #limit = 0;

  constructor(
    private readonly limit: () => number,
    private readonly onLine: (line: Buffer) => void,
    private readonly onTooLong: () => void,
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
  }

  #keep(part: Buffer): void {
    if (this.#state === 'skipping') return;
    if (this.#state === 'between') this.#limit = this.limit();
    this.#state = 'reading';
    if (this.#line.size + part.length <= this.#limit) return this.#line.add(part);
    this.#state = 'skipping';
    this.#line.clear();
    this.onTooLong();
  }
}

import type { Readable } from 'node:stream';
import { stripVTControlCharacters } from 'node:util';
import type { Logger } from '../../../log/logger.ts';
import { LineReader } from '../../../transport/mcp/line-reader.ts';

const NEWLINE = 0x0a;
const PERIOD = 10_000;
const LINES = 100;
const MAX_LINE = 2048;
const TAIL = 4096;
/** A child that writes more than this at a stretch is made to wait, so that reading it takes little of our time. */
const BURST = { bytes: 1024 * 1024, pause: 100 };
/** A server that asks for roots as it starts gets none, and may print our refusal as if it were a fault. */
const NO_ROOTS = /roots.*(?:there is no client to ask|the client has not declared it)\.$/;

/** Drains a child's stderr into the log at a bounded rate, and keeps its end. */
export class Stderr {
  #lines: LineReader | undefined = this.#reader();
  #since = -Infinity;
  #logged = 0;
  #skipped = 0;
  #burst = 0;
  #tail: Buffer = Buffer.alloc(0);
  #isTailCut = false;

  constructor(
    private readonly stream: Readable,
    private readonly logger: Logger,
    private readonly hide: (text: string) => string,
  ) {
    stream.on('data', (chunk: Buffer) => this.#read(chunk)).on('error', () => {});
    stream.on('close', () => this.#lines?.flush());
  }

  /** Its last lines, without secrets. */
  get tail(): string {
    const text = this.#tail.toString();
    // What the cut has left of a secret would not be recognised.
    const whole = this.#isTailCut ? text.replace(/^(?:.*\n(?=\s*\S)|\S*)/, '') : text;
    return this.hide(stripVTControlCharacters(whole)).trim();
  }

  #read(chunk: Buffer): void {
    const wasAtStart = this.#tail.at(-1) === NEWLINE;
    this.#isTailCut ||= this.#tail.length + chunk.length > TAIL;
    this.#tail = Buffer.concat([this.#tail, chunk.subarray(-TAIL)]).subarray(-TAIL);
    if ((this.#burst += chunk.length) > BURST.bytes) {
      this.#burst = 0;
      this.stream.pause();
      setTimeout(() => this.stream.resume(), BURST.pause).unref();
    }
    const now = performance.now();
    if (now - this.#since >= PERIOD) [this.#since, this.#logged] = [now, 0];
    if (this.#logged > LINES) {
      this.#lines = undefined;
      this.#skipped += chunk.length;
    } else if (this.#lines) this.#lines.push(chunk);
    else {
      // After a gap it goes on at the start of a line.
      const from = wasAtStart ? 0 : chunk.indexOf(NEWLINE) + 1;
      if (!wasAtStart && from === 0) return void (this.#skipped += chunk.length);
      this.#skipped += from;
      (this.#lines = this.#reader()).push(chunk.subarray(from));
    }
  }

  #reader(): LineReader {
    const log = (line: Buffer): void => this.#log(line);
    return new LineReader(() => MAX_LINE, log, log);
  }

  #log(line: Buffer): void {
    if (this.#logged++ === LINES)
      this.logger.info('the child writes too much to stderr, so some is not logged');
    if (this.#logged > LINES) return void (this.#skipped += line.length + 1);
    const text = shown(line, this.hide);
    if (text === '') return;
    this.logger[NO_ROOTS.test(text) ? 'debug' : 'info']('stderr of the child', {
      text,
      ...(this.#skipped > 0 && { skipped_bytes: this.#skipped }),
    });
    this.#skipped = 0;
  }
}

/** A line of a child's for the log. A long one is cut between words, since part of a secret would not be recognised. */
export function shown(line: Buffer, hide: (text: string) => string): string {
  const text = hide(stripVTControlCharacters(line.toString('utf8', 0, MAX_LINE))).trimEnd();
  if (line.length <= MAX_LINE) return text;
  return `${text.slice(0, Math.max(0, ...[' ', '"', '\t'].map((gap) => text.lastIndexOf(gap))))}…`;
}

import { flatten, printable, quote } from '../runtime/text.ts';
import type { Level } from './logger.ts';
import { timeFormat } from './time-format.ts';

export interface FormatOptions {
  formatter?: 'console' | 'json';
  formatter_config?: {
    time_fmt?: string;
    time_key?: string;
    level_key?: string;
    message_key?: string;
    stacktrace_key?: string;
  };
}

const MAX_RECENT = 16;

/** Turns an entry, already redacted, into one output's line. */
export class LineFormat {
  /** The keys that this format writes itself, which no field may take. */
  readonly keys: readonly string[];
  readonly #json: boolean;
  readonly #stamp: (now: number) => string;
  readonly #heading: (level: Level, message: string) => string;
  readonly #stackKey: string;
  #now = 0;
  #time = '';
  /** The access log repeats a few messages. Their headings are kept, as the last time is; see `Member` for the saving. */
  readonly #recent = new Map<string, { level: Level; heading: string }>();

  constructor({ formatter, formatter_config: config = {} }: FormatOptions) {
    const keys = [
      config.time_key || 'T',
      config.level_key || 'L',
      config.message_key || 'M',
      config.stacktrace_key || 'S',
    ];
    const [time, level, message, stack] = keys.map(quote);
    const { numeric, format } = timeFormat(config.time_fmt);
    this.#json = formatter === 'json';
    this.keys = this.#json ? keys : [];
    this.#stackKey = `,${stack}:`;
    if (this.#json) {
      this.#stamp = (now) => flatten(`{${time}:`, numeric ? format(now) : quote(format(now)));
      this.#heading = (name, text) => flatten(`,${level}:"${name.toUpperCase()}",${message}:`, quote(text));
    } else {
      this.#stamp = (now) => printable(format(now));
      this.#heading = (name, text) => flatten(`\t${name.toUpperCase()}\t`, printable(text));
    }
  }

  /** `fields` is JSON members without their braces. */
  line(now: number, level: Level, message: string, fields: string, stack: string): string {
    if (now !== this.#now) {
      this.#now = now;
      this.#time = this.#stamp(now);
    }
    let recent = this.#recent.get(message);
    if (recent?.level !== level) {
      if (this.#recent.size === MAX_RECENT) this.#recent.clear();
      this.#recent.set(message, (recent = { level, heading: this.#heading(level, message) }));
    }
    const head = this.#time + recent.heading;
    if (this.#json) return `${head}${fields && `,${fields}`}${stack && this.#stackKey + quote(stack)}}\n`;
    return `${head}${fields && `\t{${fields}}`}\n${stack && indent(stack)}`;
  }
}

function indent(stack: string): string {
  return stack
    .split('\n')
    .map((line) => `\t${printable(line)}\n`)
    .join('');
}

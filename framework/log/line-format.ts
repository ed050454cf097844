import { printable, quote } from './escape.ts';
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

/** Turns an entry, already redacted, into one output's line. */
export class LineFormat {
  /** The keys that this format writes itself, which no field may take. */
  readonly keys: readonly string[];
  readonly #json: boolean;
  readonly #openTime: (now: number) => string;
  readonly #afterTime: (level: Level, message: string) => string;
  readonly #stackKey: string;
  #now = 0;
  #time = '';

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
      this.#openTime = (now) => `{${time}:${numeric ? format(now) : quote(format(now))}`;
      this.#afterTime = (name, text) => `,${level}:"${name.toUpperCase()}",${message}:${quote(text)}`;
    } else {
      this.#openTime = (now) => printable(format(now));
      this.#afterTime = (name, text) => `\t${name.toUpperCase()}\t${printable(text)}`;
    }
  }

  /** The level and the message of a line. A caller that repeats them can keep the result. */
  heading(level: Level, message: string): string {
    return this.#afterTime(level, message);
  }

  /** `fields` is JSON members without their braces. */
  line(now: number, heading: string, fields: string, stack: string): string {
    if (now !== this.#now) {
      this.#now = now;
      this.#time = this.#openTime(now);
    }
    const head = this.#time + heading;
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

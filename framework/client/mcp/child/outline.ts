import type { Params } from '../../../transport/mcp/messages.ts';

const [QUOTE, BACKSLASH, OPEN, CLOSE] = [0x22, 0x5c, 0x7b, 0x7d];
/** Setting this bit makes a brace of a bracket. */
const AS_BRACE = 0x20;
const MAX_LENGTH = 4096;
const MAX_STRING = 1100;

/**
 * The top level of a JSON object that is too large to keep, or malformed further in. That tells whose answer it was,
 * wherever the `id` stands: the TypeScript SDK writes it last.
 */
export class Outline {
  /** Of all that was added, in bytes. */
  size = 0;

  readonly #kept: number[] = [];
  #depth = 0;
  /** Where in `#kept` the string that is being read began. */
  #string: number | undefined;
  #isEscaped = false;

  add(part: Buffer): void {
    this.size += part.length;
    const kept = this.#kept;
    for (let at = 0; at < part.length && kept.length < MAX_LENGTH; at++) {
      const byte = part[at]!;
      if (this.#string === undefined) {
        if (byte === QUOTE) this.#string = kept.length;
        else if ((byte | AS_BRACE) === CLOSE) this.#depth--;
        if (this.#depth <= 1) kept.push(byte);
        if ((byte | AS_BRACE) === OPEN) this.#depth++;
      } else if (byte === QUOTE && !this.#isEscaped) {
        if (kept.length - this.#string >= MAX_STRING) kept.length = this.#string + 1;
        if (this.#depth <= 1) kept.push(byte);
        this.#string = undefined;
      } else {
        this.#isEscaped = byte === BACKSLASH && !this.#isEscaped;
        if (this.#depth <= 1 && kept.length - this.#string < MAX_STRING) kept.push(byte);
      }
    }
  }

  /** With objects, lists and long strings emptied. Undefined if it was no JSON-RPC message. */
  read(): Params | undefined {
    const text = Buffer.from(this.#kept).toString().trim();
    // A line that breaks off inside a result still has what came before.
    for (const ending of ['', '}}']) {
      try {
        const members = JSON.parse(text + ending) as Params;
        return 'jsonrpc' in members ? members : undefined;
      } catch {}
    }
    return undefined;
  }
}

import { isSecretKey } from './secrets.ts';
import { escapeRegExp } from '../runtime/text.ts';

/** `marked` keys were named by a tool or the file, and spare the JSON-RPC envelope. */
type KeyKind = 'ordinary' | 'secret' | 'marked';

const MAX_CACHED = 2048;
const MAX_CACHED_LENGTH = 64;

const joined = (key: string): string => key.replace(/[-_ +]/g, '') || key;
/** `card_number`, `cardNumber` and `Card-Number` are one name. */
const canonical = (key: string): string => joined(key).toLowerCase();

/** Decides by its name whether a value is hidden. */
export class Keys {
  readonly #shown: ReadonlySet<string>;
  readonly #marked = new Map<string, string>();
  readonly #cache = new Map<string, KeyKind>();

  constructor(shown: readonly string[]) {
    this.#shown = new Set(shown.map(canonical));
  }

  mark(keys: Iterable<string>): void {
    for (const key of keys) if (key !== '') this.#marked.set(canonical(key), joined(key));
    this.#cache.clear();
  }

  /** Regular expressions, one of which matches wherever a marked key is written. */
  get hints(): string[] {
    return [...this.#marked.values()].map((key) => Array.from(key, escapeRegExp).join('[-_ +\\\\]*'));
  }

  shows(key: string): boolean {
    return this.#shown.has(canonical(key));
  }

  kind(key: string): KeyKind {
    let kind = this.#cache.get(key);
    if (kind) return kind;
    kind = this.#classify(key);
    if (this.#cache.size === MAX_CACHED) this.#cache.clear();
    // The copy keeps a slice from holding on to the whole body.
    if (key.length <= MAX_CACHED_LENGTH)
      this.#cache.set(Buffer.from(key, 'utf16le').toString('utf16le'), kind);
    return kind;
  }

  #classify(key: string): KeyKind {
    const name = canonical(key);
    if (!this.#shown.has(name) && (name === 'requeststate' || isSecretKey(key))) return 'secret';
    return this.#marked.has(name) ? 'marked' : 'ordinary';
  }
}

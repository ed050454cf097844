import { REDACTED } from './secrets.ts';
import { escapeRegExp } from '../runtime/text.ts';

/** Shorter values would match ordinary words and numbers. */
const MIN_LENGTH = 6;
const MIN_FRAGMENT = 4;

const jsonEscaped = (text: string): string => JSON.stringify(text).slice(1, -1);

/** Values that are hidden wherever they stand: as they are, in JSON strings, and percent-encoded. */
export class KnownSecrets {
  readonly #forms: readonly string[];
  readonly #pattern: RegExp | undefined;

  constructor(secrets: readonly string[]) {
    const forms = secrets
      .filter((secret) => secret.length >= MIN_LENGTH)
      .flatMap((secret) => {
        const escaped = jsonEscaped(secret);
        return [secret, escaped, jsonEscaped(escaped), encodeURIComponent(Buffer.from(secret).toString())];
      });
    this.#forms = [...new Set(forms)].sort((a, b) => b.length - a.length);
    if (forms.length > 0) this.#pattern = new RegExp(this.#forms.map(escapeRegExp).join('|'), 'g');
  }

  /** A text that was `cut` may also end in the first part of a secret. */
  hide(text: string, cut = false): string {
    if (!this.#pattern || text.length < MIN_FRAGMENT) return text;
    const hidden = text.replace(this.#pattern, REDACTED);
    if (!cut) return hidden;
    let end = hidden.length;
    for (const form of this.#forms) {
      const opening = form.slice(0, MIN_FRAGMENT);
      let at = hidden.indexOf(opening, hidden.length - form.length);
      while (at !== -1 && !form.startsWith(hidden.slice(at))) at = hidden.indexOf(opening, at + 1);
      if (at !== -1) end = Math.min(end, at);
    }
    return end === hidden.length ? hidden : hidden.slice(0, end) + REDACTED;
  }
}

// A child is given secrets, and may repeat them when it complains.
import { isObject } from '../../../codec/json.ts';
import { isPlainWord, maskCommand, secretsInValue } from '../../../config/command-secrets.ts';
import type { BackendConfig } from '../../../config/config.ts';
import { conceal, echoesOf } from '../../../redact/conceal.ts';
import { isSecretKey } from '../../../redact/secrets.ts';

/** Hiding these would only garble the child's own log. */
const SETTING = /^(?:.{0,3}|true|false|none|info|warn|error|debug|trace)$/is;
const LIKE_A_KEY = /^(?=.*\d)(?=.*[a-z])[\w+=-]{12,}$/i;
/** Hiding less than this in an answer could break its structure. */
const MIN_LENGTH = 4;
const MAX_DEPTH = 16;

export class ChildSecrets {
  readonly #inLog: readonly string[];
  readonly #inAnswers: readonly string[];

  constructor({ command = [], env = {} }: BackendConfig) {
    const secrets: string[] = [];
    const words: string[] = [];
    maskCommand(
      command,
      (secret) => secrets.push(secret),
      (at, value) => at > 0 && LIKE_A_KEY.test(value),
    );
    for (const [name, value] of Object.entries(env)) {
      if (value === '' || (SETTING.test(value) && (value.length < 2 || !isSecretKey(name)))) continue;
      (isPlainWord(value) && !isSecretKey(name) ? words : secrets).push(...secretsInValue(value));
    }
    this.#inAnswers = [
      ...new Set([...secrets.filter(({ length }) => length >= MIN_LENGTH), ...echoesOf(secrets)]),
    ];
    this.#inLog = [...new Set([...this.#inAnswers, ...secrets, ...words])];
  }

  readonly hide = (text: string): string => conceal(text, this.#inLog);

  /** For an error or a log message on its way to a caller. */
  hideIn<T>(value: T, depth = 0): T {
    if (this.#inAnswers.length === 0 || depth > MAX_DEPTH) return value;
    if (typeof value === 'string') return conceal(value, this.#inAnswers) as T;
    if (Array.isArray(value)) return value.map((item: unknown) => this.hideIn(item, depth + 1)) as T;
    if (!isObject(value)) return value;
    const members = Object.entries(value).map(([key, item]) => [key, this.hideIn(item, depth + 1)]);
    return Object.fromEntries(members) as T;
  }
}

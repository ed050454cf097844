// A child is given secrets, and may repeat them when it complains.
import { isSetting, maskCommand, secretsInVariable } from '../../../config/command-secrets.ts';
import type { BackendConfig } from '../../../config/config.ts';
import { conceal, echoesOf } from '../../../redact/conceal.ts';

const LIKE_A_KEY = /^(?=.*\d)(?=.*[a-z])[\w+=-]{12,}$/i;
/** Hiding less than this in an answer could break its structure. */
const MIN_LENGTH = 4;

export class ChildSecrets {
  readonly #inLog: readonly string[];
  readonly #inAnswers: readonly string[];

  constructor({ command = [], env = {} }: BackendConfig) {
    const secrets = Object.entries(env).flatMap(([name, value]) => secretsInVariable(name, value));
    maskCommand(
      command,
      (secret) => secrets.push(secret),
      (at, value) => at > 0 && LIKE_A_KEY.test(value) && !isSetting(value),
    );
    // An empty text would be found everywhere.
    this.#inLog = [...new Set([...secrets, ...echoesOf(secrets)])].filter(Boolean);
    this.#inAnswers = this.#inLog.filter(({ length }) => length >= MIN_LENGTH);
  }

  readonly hide = (text: string): string => conceal(text, this.#inLog);

  /** For an error or a log message on its way to a caller. A copy would lose the marks of numbers that were quoted. */
  hideIn(value: unknown): void {
    if (this.#inAnswers.length === 0 || typeof value !== 'object' || value === null) return;
    for (const [key, item] of Object.entries(value))
      if (typeof item === 'string') Reflect.set(value, key, conceal(item, this.#inAnswers));
      else this.hideIn(item);
  }
}

import { quote } from '../runtime/text.ts';
import type { Redactor } from '../redact/redactor.ts';

/** A field whose value tends to repeat from line to line, so its last text is kept. */
export class Member {
  #value: string | undefined;
  #json = '';

  constructor(
    private readonly key: string,
    private readonly limit: number,
  ) {}

  of(value: string, redactor: Redactor): string {
    if (value !== this.#value) {
      this.#value = value;
      this.#json = this.key + quote(redactor.text(value, this.limit));
    }
    return this.#json;
  }

  forget(): void {
    this.#value = undefined;
  }
}

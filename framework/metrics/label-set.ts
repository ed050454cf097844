/** The label value that stands for everything not known at startup. */
export const OTHER = '_OTHER';

/** Lets through a limited number of distinct values of one label. */
export class LabelSet {
  readonly #seen = new Set<string>();

  constructor(private readonly limit: number) {}

  admit(value: string): string {
    if (this.#seen.has(value)) return value;
    if (this.#seen.size >= this.limit || value.length > 128) return OTHER;
    this.#seen.add(value);
    return value;
  }
}

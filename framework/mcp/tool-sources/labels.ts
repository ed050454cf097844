const MAX_LABELS = 1000;

/** Decides which names of tools from data become labels of metrics. A label lasts as long as the process. */
export class Labels {
  readonly #names = new Set<string>();
  /** How many each tenant has brought in. */
  readonly #taken = new Map<string, number>();

  constructor(private readonly maxForTenant: number) {}

  /** Returns the test for the tools of one load, which has these `names`. */
  forLoad(tenant: string, names: readonly string[]): (name: string) => boolean {
    // A tenant may not be known as one. Its users then have the same tools, and the first has taken the share of all.
    let inLoad = names.filter((name) => this.#names.has(name)).length;
    return (name) => {
      if (this.#names.has(name)) return true;
      const taken = this.#taken.get(tenant) ?? 0;
      if (Math.max(taken, inLoad) >= this.maxForTenant || this.#names.size >= MAX_LABELS) return false;
      this.#taken.set(tenant, taken + 1);
      this.#names.add(name);
      inLoad++;
      return true;
    };
  }
}

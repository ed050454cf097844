import type { Registry } from './prom-client.ts';

interface Series {
  labels: Record<string, string>;
  /** One for each bucket and one for what is above them, not cumulative. */
  counts: number[];
  sum: number;
}

/** One level for each label. */
type Tree = Map<string | number, Tree | Series>;

/**
 * A histogram for the path that every call takes. prom-client's own builds a key from the labels on each
 * observation; this looks the values up as they are, and hands prom-client the totals when it is scraped. That
 * saves about 5% of a call.
 */
export class Durations<const Names extends readonly string[]> {
  readonly type = 'histogram';
  readonly aggregator = 'sum';
  readonly #tree: Tree = new Map();
  #series: Series[] = [];

  /** The label with the most values should come last, which keeps the tree small. */
  constructor(
    registry: Registry,
    readonly name: string,
    readonly help: string,
    private readonly buckets: readonly number[],
    readonly labelNames: Names,
  ) {
    registry.registerMetric(this as never);
  }

  observe(values: { readonly [I in keyof Names]: string | number }, amount: number): void {
    let node: Tree | Series = this.#tree;
    for (let i = 0; i < values.length; i++) {
      const tree = node as Tree;
      let next = tree.get(values[i]!);
      if (next === undefined)
        tree.set(values[i]!, (next = i < values.length - 1 ? new Map() : this.#add(values)));
      node = next;
    }
    const series = node as Series;
    let bucket = 0;
    while (bucket < this.buckets.length && amount > this.buckets[bucket]!) bucket++;
    series.counts[bucket]!++;
    series.sum += amount;
  }

  /** `get` and `reset` are what a prom-client registry calls. */
  get(): object {
    const { name, help, type, aggregator } = this;
    const values = this.#series.flatMap(({ labels, counts, sum }) => {
      let total = 0;
      const buckets = counts.map((count, i) => ({
        metricName: `${name}_bucket`,
        labels: { le: this.buckets[i] ?? '+Inf', ...labels },
        value: (total += count),
      }));
      return [
        ...buckets,
        { metricName: `${name}_sum`, labels, value: sum },
        { metricName: `${name}_count`, labels, value: total },
      ];
    });
    return { name, help, type, aggregator, values };
  }

  reset(): void {
    this.#tree.clear();
    this.#series = [];
  }

  #add(values: readonly (string | number)[]): Series {
    const labels = Object.fromEntries(this.labelNames.map((label, i) => [label, String(values[i])]));
    const series = { labels, counts: [0, ...this.buckets.map(() => 0)], sum: 0 };
    this.#series.push(series);
    return series;
  }
}

import { LRUCache } from 'lru-cache';
import type { ServiceConfig } from '../../config/config.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { shareOfHeap } from '../../runtime/heap.ts';

const MAX_ENTRIES = 10_000;

/** What one load gave. The bytes are estimates. */
export interface ToolSet {
  /** As in its `Audience`. */
  readonly tenant: string;
  /** Its tools have the policy and filters of this. */
  readonly config: ServiceConfig;
  readonly tools: ReadonlyMap<string, ServedMethod<'tool'>>;
  /** Apart from its compiled schemas. */
  readonly bytes: number;
  /** The bytes of each compiled schema, which other sets may hold too. */
  readonly schemas: ReadonlyMap<object, number>;
}

/** The loaded tools of one service, bounded in number, age and bytes. A schema that many sets share is counted once. */
export class ToolCache {
  readonly #sets = new LRUCache<string, ToolSet>({
    max: MAX_ENTRIES,
    noDeleteOnStaleGet: true,
    dispose: (set) => this.#count(set, -1),
  });
  readonly #holders = new Map<object, number>();
  readonly #maxBytes = shareOfHeap(1 / 16);
  #bytes = 0;

  /** With `allowStale`, also one that has expired. */
  get(key: string, allowStale = false): ToolSet | undefined {
    return this.#sets.get(key, { allowStale });
  }

  /** The newest set is kept even if it is over the bound on its own, or every request would load it. */
  set(key: string, set: ToolSet, ttl: number): void {
    if (ttl === 0) return;
    this.#count(set, 1);
    this.#sets.set(key, set, { ttl: Math.ceil(ttl) });
    while (this.#bytes > this.#maxBytes && this.#sets.size > 1) this.#sets.pop();
  }

  clear(): void {
    this.#sets.clear();
  }

  #count({ bytes, schemas }: ToolSet, sign: 1 | -1): void {
    this.#bytes += sign * bytes;
    for (const [schema, size] of schemas) {
      const before = this.#holders.get(schema) ?? 0;
      if (before === 0 || before + sign === 0) this.#bytes += sign * size;
      if (before + sign === 0) this.#holders.delete(schema);
      else this.#holders.set(schema, before + sign);
    }
  }
}

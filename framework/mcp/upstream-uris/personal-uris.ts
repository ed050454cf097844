// The resources of an upstream that is shown each caller's own credentials. Its lists are fetched as that caller.
import { LRUCache } from 'lru-cache';
import type { Context } from '../../call/context.ts';
import { fetchLists } from '../../client/mcp/lists.ts';
import type { Upstream } from '../../client/mcp/upstream.ts';
import { exposureOf, type Exposure } from '../../sources/upstream/exposure.ts';
import { offeredBy } from '../../sources/upstream/resources.ts';
import { SelectedUris } from './selected-uris.ts';

/** How long a caller's lists decide on its reads, and how many entries are kept for all callers. */
const KEPT = { ttl: 30_000, maxSize: 50_000 };

export class PersonalUris {
  /** By the key of the caller's connection. */
  readonly #known = new LRUCache<string, SelectedUris>({
    ...KEPT,
    sizeCalculation: ({ size }) => size + 10,
  });

  constructor(
    private readonly upstream: Upstream,
    private readonly exposures: readonly Exposure[],
  ) {}

  selectedFor(ctx: Context): SelectedUris | Promise<SelectedUris> {
    return this.#known.get(this.upstream.connectionKey(ctx)) ?? this.fetch(ctx);
  }

  /** Its tools are needed for their views. */
  async fetch(ctx: Context): Promise<SelectedUris> {
    const { upstream } = this;
    const fetched = await fetchLists((method, params) => upstream.request(ctx, method, params), {
      only: ['tools', 'resources', 'resourceTemplates'],
    });
    const lists = { ...fetched, capabilities: { resources: {}, completions: {} } };
    // A caller may lack anything that the file names.
    const exposures = this.exposures.map((exposure) => exposureOf(exposure, lists, () => undefined));
    const selected = new SelectedUris(offeredBy(exposures), lists);
    this.#known.set(upstream.connectionKey(ctx), selected);
    return selected;
  }
}

// docs/examples/tasks/search-index.ts
import { setTimeout as sleep } from 'node:timers/promises';
import { Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const Rebuild = z.object({ shards: z.int().min(1).max(1000) });

@Service()
export class SearchIndex {
  @Tool({ description: 'Rebuild the search index', input: Rebuild, task: true })
  async rebuild({ shards }: z.infer<typeof Rebuild>, ctx: Context) {
    for (let shard = 1; shard <= shards; shard++) {
      await sleep(100, undefined, { signal: ctx.signal });
      ctx.progress(shard, shards, `Built shard ${shard}`);
    }
    const { action } = await ctx.elicit({ message: 'Switch to the new index?' });
    return { shards, live: action === 'accept' };
  }
}

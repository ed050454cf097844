// docs/examples/fleet/counter.ts
import { Backend, Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

class Stock extends Backend('trpc.shop.Stock') {}

const Wish = z.object({ sku: z.string(), count: z.int() });
const Level = z.object({ count: z.int() });

@Service()
export class Counter {
  constructor(private readonly stock: Stock) {}

  @Tool({ name: 'can_order', description: 'Tells whether an order can be met', input: Wish })
  async canOrder({ sku, count }: z.infer<typeof Wish>, ctx: Context) {
    const level = await this.stock.call(ctx, 'Count', { sku }, Level);
    return { possible: level.count >= count };
  }
}

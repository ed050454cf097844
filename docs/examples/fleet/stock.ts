// docs/examples/fleet/stock.ts
import { Method, RpcError, Service } from 'mcp-berth';
import { z } from 'zod';

const Item = z.object({ sku: z.string() });
const Level = z.object({ count: z.int() });

@Service({ name: 'trpc.shop.Stock' })
export class Stock {
  @Method({ name: 'Count', input: Item, output: Level })
  count({ sku }: z.infer<typeof Item>) {
    if (sku !== 'tea') throw new RpcError(10001, `No item has the code ${sku}.`);
    return { count: 12 };
  }
}

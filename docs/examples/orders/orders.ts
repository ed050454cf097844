// docs/examples/orders/orders.ts
import { setTimeout as sleep } from 'node:timers/promises';
import { injectable } from 'inversify';
import { Context, Prompt, Resource, RpcError, Service, Settings, Tool } from 'mcp-berth';
import { z } from 'zod';

const Id = z.object({ id: z.string().describe('Order number') });
const Order = z.object({ id: z.string(), total: z.number(), status: z.enum(['paid', 'refunded']) });

@injectable()
export class OrderRepository {
  readonly orders: z.infer<typeof Order>[] = [
    { id: 'A-1', total: 120, status: 'paid' },
    { id: 'A-2', total: 45, status: 'paid' },
  ];

  find(id: string) {
    const order = this.orders.find((candidate) => candidate.id === id);
    if (!order) throw new RpcError(10404, `There is no order ${id}.`);
    return order;
  }
}

class ShopSettings extends Settings(z.object({ currency: z.string().default('CNY') })) {}

@Service({ name: 'trpc.shop.Orders' })
export class Orders {
  constructor(
    private readonly repository: OrderRepository,
    private readonly settings: ShopSettings,
  ) {}

  @Tool({ name: 'get_order', description: 'Look up an order', input: Id, output: Order })
  get({ id }: z.infer<typeof Id>) {
    return this.repository.find(id);
  }

  @Tool({ description: 'Check every order against the ledger' })
  async reconcile(_: object, ctx: Context) {
    const { orders } = this.repository;
    for (const [i, order] of orders.entries()) {
      await sleep(100, undefined, { signal: ctx.signal });
      ctx.progress(i + 1, orders.length, order.id);
    }
    return `Checked ${orders.length} orders.`;
  }

  @Tool({ description: 'Refund an order', input: Id, scopes: ['orders.write'] })
  async refund({ id }: z.infer<typeof Id>, ctx: Context) {
    const order = this.repository.find(id);
    const answer = await ctx.elicit({ message: `Refund ${order.total} ${this.settings.currency}?` });
    if (answer.action !== 'accept') return 'Nothing was refunded.';
    await ctx.once('refund', () => (order.status = 'refunded'));
    return `Refunded by ${ctx.caller?.id}.`;
  }

  @Resource({ uri: 'orders://{id}', description: 'One order' })
  order({ id }: { id: string }) {
    return this.repository.find(id);
  }

  @Prompt({ description: 'Draft an apology for a late order', input: Id })
  apologise({ id }: z.infer<typeof Id>) {
    return `Look up order ${id}, and draft a short apology for its delay.`;
  }
}

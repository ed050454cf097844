// docs/examples/refunds.ts
import { Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const Refund = z.object({ order: z.string() });
const Reason = z.object({ reason: z.enum(['damaged', 'late', 'unwanted']) });

@Service()
export class Refunds {
  private issued = 0;

  @Tool({ description: 'Refund an order, if the user agrees', input: Refund })
  async refund({ order }: z.infer<typeof Refund>, ctx: Context): Promise<string> {
    const why = await ctx.elicit({ key: 'why', message: 'What went wrong?', schema: Reason, plain: true });
    if (why.action !== 'accept') return 'Nothing was refunded.';

    const sure = await ctx.elicit({ key: 'sure', message: `Refund ${order} as ${why.content.reason}?` });
    if (sure.action !== 'accept') return 'Nothing was refunded.';

    const receipt = await ctx.once('pay', () => ++this.issued);
    return `Refunded ${order}. The receipt is number ${receipt}.`;
  }
}

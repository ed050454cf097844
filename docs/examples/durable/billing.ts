// docs/examples/durable/billing.ts
import { Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const Run = z.object({ accounts: z.array(z.string()).max(500) });

@Service()
export class Billing {
  // An inline call has no taskId, so without `required` two calls could share an idempotency key.
  @Tool({ description: 'Charge each account', input: Run, task: { required: true, restart: true } })
  async charge({ accounts }: z.infer<typeof Run>, ctx: Context) {
    const receipts: string[] = [];
    for (const account of accounts) {
      // After a restart, a finished effect returns its stored result. One that was cut off runs again, with the same key.
      const key = `${ctx.taskId}:${account}`;
      receipts.push(await ctx.once(account, () => pay(account, key)));
      ctx.progress(receipts.length, accounts.length);
    }
    return { receipts };
  }
}

async function pay(account: string, key: string): Promise<string> {
  const request = { method: 'POST', headers: { 'Idempotency-Key': key }, body: account };
  const reply = await fetch(`${process.env['PAYMENTS_URL']}/charges`, request);
  if (!reply.ok) throw new Error(`The payment service answered ${reply.status}`);
  return reply.text();
}

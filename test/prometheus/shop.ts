import { once } from 'node:events';
import { Backend, Context, Method, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

class Broken extends Backend('broken') {}

@Service({ name: 'test.Shop' })
export class Shop {
  constructor(private readonly broken: Broken) {}

  @Tool({ input: z.object({ amount: z.number() }) })
  pay({ amount }: { amount: number }) {
    if (amount < 0) throw new RpcError(7, 'The amount is negative.');
    return { paid: amount };
  }
  @Tool()
  async crash(_: unknown, ctx: Context) {
    await this.broken.call(ctx, 'any').catch(() => undefined);
    throw new Error('A bug');
  }
  @Tool()
  async hang(_: unknown, ctx: Context) {
    await once(ctx.signal, 'abort');
  }
  @Tool()
  block() {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
  }
  @Tool()
  scarce() {
    return 'ok';
  }
  @Tool({ task: true })
  stocktake() {
    return 'ok';
  }
  @Method()
  async *receipts({ count }: { count: number }) {
    for (let n = 0; n < count; n++) yield { n };
    throw new RpcError(8, 'The paper ran out.');
  }
}

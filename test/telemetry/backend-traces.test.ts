import { expect, test } from '@jest/globals';
import { Backend, Context, Method, RpcError, Service, Tool } from 'mcp-berth';
import { start } from '../support/server.ts';
import { callTool, collector } from './support.ts';

@Service({ name: 'test.Stock' })
class Stock {
  @Method()
  reserve() {
    throw new RpcError(7, 'Sold out.');
  }
}

class StockBackend extends Backend('test.Stock') {}

@Service()
class Shop {
  constructor(private readonly stock: StockBackend) {}

  @Tool()
  buy(_: unknown, ctx: Context) {
    return this.stock.call(ctx, 'reserve', {});
  }
}

test.each([
  { protocol: 'trpc', filter: ['opentelemetry'], kinds: [2, 3, 2] },
  { protocol: 'http', filter: ['opentelemetry'], kinds: [2, 3, 2] },
  { protocol: 'trpc', filter: [], kinds: [2, 2] },
])(
  'a tool and its $protocol backend make one trace, with the client filters $filter',
  async ({ protocol, filter, kinds }) => {
    const otlp = await collector();
    const stock = await start({ classes: [Stock], service: { protocol }, plugins: otlp.plugins() });
    const shop = await start({
      classes: [Shop],
      plugins: otlp.plugins(),
      client: {
        filter,
        service: [{ name: 'test.Stock', protocol, target: `ip://${new URL(stock.url).host}` }],
      },
    });
    await callTool(shop.mcp, 'buy');
    await stock.server.close();
    await shop.server.close();

    const childOf = (id?: string) => otlp.spans().find(({ parentSpanId }) => parentSpanId === id);
    const chain = [];
    for (let span = childOf(); span; span = childOf(span.spanId)) chain.push(span);
    expect(chain.map(({ kind }) => kind)).toEqual(kinds);
    expect(chain[0].name).toBe('tools/call buy');
    for (const span of chain.slice(1)) {
      expect(span).toMatchObject({
        traceId: chain[0].traceId,
        name: '/test.Stock/reserve',
        attributes: { 'berth.protocol': protocol, 'error.type': '7' },
      });
    }
  },
);

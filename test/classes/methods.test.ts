import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Prompt, Resource, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { line } from '../http/support.ts';
import { node, ROOT } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { start } from '../support/server.ts';

const Query = z.object({ order: z.object({ id: z.string().min(3) }) });
const Topic = z.object({ topic: z.string() });

@Service()
class Orders {
  @Tool({ name: 'get_order', input: Query })
  get({ order }: z.infer<typeof Query>) {
    if (order.id === 'gone') throw new RpcError(10001, 'That order was deleted.');
    throw new Error('table orders is locked');
  }
  @Resource({ uri: 'shop://terms' })
  terms() {
    return 'No refunds.';
  }
  @Resource({ uri: 'shop://orders/{id}' })
  order({ id }: { id: string }) {
    return `Order ${id}`;
  }
  @Prompt({ input: Topic })
  complain({ topic }: z.infer<typeof Topic>) {
    return `Complain about ${topic}.`;
  }
}

test('one class gives resources, templates and prompts', async () => {
  const client = await connect('2026', (await start({ classes: [Orders] })).mcp);
  const read = async (uri: string) => (await client.readResource({ uri })).contents[0].text;
  expect([await read('shop://terms'), await read('shop://orders/7')]).toEqual(['No refunds.', 'Order 7']);
  const { messages } = await client.getPrompt({ name: 'complain', arguments: { topic: 'rain' } });
  expect(messages[0].content.text).toBe('Complain about rain.');
});

test("bad arguments name the field, an RpcError's text is sent, and any other is logged alone", async () => {
  const running = await start({ classes: [Orders] });
  const client = await connect('2026', running.mcp);
  const failure = async (id: string) => {
    const { isError, content } = await client.callTool({ name: 'get_order', arguments: { order: { id } } });
    return isError && content[0].text;
  };
  expect(await failure('x')).toContain('order.id');
  expect(await failure('gone')).toBe('That order was deleted.');
  const masked = await failure('A-1');
  const logged = await line(running, 'call failed');
  expect(masked).toBe(`Internal error (request id ${logged.request_id})`);
  expect(logged.S).toMatch(/table orders is locked\n.*Orders\.get/);
});

test('a misplaced decorator says how it is written', () => {
  expect(() => (Tool as any)(Orders.prototype, 'get')).toThrow('Write @Tool()');
  expect(() => (Service as any)(Orders)).toThrow('Write @Service()');
  expect(() => (Tool() as any)(Orders, 'get', { value() {} })).toThrow('instance method');
  expect(() => (Tool() as any)(() => undefined, { kind: 'method' })).toThrow('experimentalDecorators');
});

test('the compiler rejects each method that disagrees with its schema, and accepts the rest', async () => {
  const tsc = join(ROOT, 'node_modules/typescript/bin/tsc');
  const { code, stdout } = await node([tsc, '-p', join(ROOT, 'test/classes/typed')]).exited;
  expect({ code, stdout }).toEqual({ code: 0, stdout: '' });
});

test.each<[object, RegExp]>([
  [{ scope: ['admin'] }, /no option "scope".*scopes/],
  [{ inputSchema: {} }, /no option "inputSchema".*Choose from: name, description, input/],
  [{ scopes: 'admin' }, /"scopes" of @Tool must be a list/],
  [{ scopes: ['read write'] }, /without spaces/],
  [{ redact: 'pin' }, /"redact" of @Tool must be a list/],
])('the options %j are refused although no compiler has seen them', (options, message) => {
  expect(() => Tool(options)).toThrow(message);
});

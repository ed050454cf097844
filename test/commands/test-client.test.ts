import { once } from 'node:events';
import { afterEach, describe, expect, test } from '@jest/globals';
import { injectable, postConstruct } from 'inversify';
import { Context, Prompt, Resource, Service, Settings, Tool } from 'mcp-berth';
import { createTestClient, type TestClient, type TestClientOptions } from 'mcp-berth/testing';
import { z } from 'zod';
import { until } from '../support/until.ts';

@injectable()
class Database {
  @postConstruct()
  connect() {
    throw new Error('The real database was used.');
  }
  price = () => 0;
}

class ShopSettings extends Settings(z.object({ currency: z.string() })) {}

let stopped: unknown;

@Service()
class Shop {
  constructor(
    private readonly database: Database,
    private readonly settings: ShopSettings,
  ) {}

  @Tool({ input: z.object({ count: z.number() }) })
  async buy({ count }, ctx: Context) {
    const total = `${count * this.database.price()} ${this.settings.currency}`;
    const answer = await ctx.elicit({ message: `Pay ${total}?`, schema: z.object({ note: z.string() }) });
    return { total, note: answer.content?.note, by: ctx.caller?.id };
  }

  @Tool()
  async wait(_, ctx: Context) {
    ctx.progress(1);
    await once(ctx.signal, 'abort');
    stopped = ctx.signal.reason;
  }

  @Tool()
  crash() {
    throw new Error('a detail for the log');
  }

  @Resource({ uri: 'shop://roots' })
  roots(_, ctx: Context) {
    return ctx.roots();
  }

  @Prompt()
  async slogan(_, ctx: Context) {
    const { content } = await ctx.sample({ messages: [], maxTokens: 5 });
    return content['text'] as string;
  }
}

describe.each(['2026-07-28', '2025-11-25'])('the test client at %s', (revision) => {
  let client: TestClient;
  const open = async (options: TestClientOptions = {}) => {
    const replace = [[Database, { price: () => 4 }]] as const;
    client = await createTestClient({
      classes: [Shop],
      settings: { currency: 'CNY' },
      replace,
      revision,
      ...options,
    });
  };
  afterEach(() => client.close());

  test('replaces dependencies, answers questions and names the caller', async () => {
    await open({
      caller: { id: 'buyer', scopes: [] },
      elicit: ({ message }) => ({ action: 'accept', content: { note: message } }),
      sample: () => 'Tea for all',
      roots: [{ uri: 'file:///shop' }],
    });
    const { structuredContent } = await client.callTool('buy', { count: '3' });
    expect(structuredContent).toEqual({ total: '12 CNY', note: 'Pay 12 CNY?', by: 'buyer' });
    expect((await client.readResource('shop://roots')).contents[0]).toMatchObject({
      text: '[{"uri":"file:///shop"}]',
    });
    expect((await client.getPrompt('slogan')).messages[0].content).toMatchObject({ text: 'Tea for all' });
  });

  test('validates and masks as a real server does', async () => {
    await open();
    expect(await client.callTool('buy', {})).toMatchObject({
      isError: true,
      text: expect.stringContaining('count'),
    });
    expect((await client.callTool('crash')).text).not.toContain('a detail');
    await until(() => client.log().includes('a detail for the log'));
    await expect(client.callTool('absent')).rejects.toMatchObject({ code: -32602 });
  });

  test('reports progress and cancels', async () => {
    await open();
    stopped = undefined;
    const cancel = new AbortController();
    const call = client.callTool(
      'wait',
      {},
      { signal: cancel.signal, onProgress: () => cancel.abort('enough') },
    );
    await expect(call).rejects.toBe('enough');
    expect(await until(() => stopped)).toMatchObject({ code: 161 });
  });
});

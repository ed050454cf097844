import { Content, Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { json, stateless } from '../auth/support.ts';
import { start, type Setup } from '../support/server.ts';

/** `held` has an entry for each call of `hold`, which ignores its signal and runs until it is let go. */
export async function startTools(tools: object, service: object = {}, setup: Setup = {}) {
  const held: { ctx: Context; letGo: () => void }[] = [];

  @Service()
  class Tools {
    @Tool({ input: z.object({ text: z.string().default('hi') }) })
    echo({ text }: { text: string }) {
      return text;
    }
    @Tool()
    hold(_: object, ctx: Context) {
      return new Promise((resolve) => held.push({ ctx, letGo: () => resolve('done') }));
    }
    @Tool()
    fail() {
      throw new Error('broken');
    }
    @Tool()
    async confirm(_: object, ctx: Context) {
      return (await ctx.elicit({ message: 'Sure?' })).action;
    }
    @Tool({ scopes: ['read'] })
    rows() {
      return { rows: 'x'.repeat(500) };
    }
    @Tool()
    picture() {
      return Content.image(new Uint8Array(500), 'image/png');
    }
  }
  const tokens = ['a', 'b'].map((name) => ({ name, token: `token-${name}`, scopes: ['read'] }));
  const server = await start({
    ...setup,
    service: { auth: { tokens }, tools, ...service },
    classes: [Tools],
  });
  const send = (name: string, args = {}, caller = 'a', signal?: AbortSignal) =>
    stateless(server.mcp, `token-${caller}`, 'tools/call', { name, arguments: args }, signal);
  return {
    ...server,
    held,
    send,
    call: async (...args: Parameters<typeof send>) => (await json(send(...args))).result,
    refusals: (reason: string, tool = '') => server.metric('berth_rejections_total', { reason, tool }),
  };
}

export const textOf = (result: any): string => result.content[0].text;
export const errorOf = (result: any) => result._meta['mcp-berth/error'];

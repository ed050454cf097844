import { Context, Prompt, Resource, Service, Tool } from 'mcp-berth';
import { start, type Setup } from '../support/server.ts';

export const YES = { action: 'accept', content: {} };
export const POEM = { role: 'assistant', model: 'm', content: { type: 'text', text: 'A poem' } };
export const WRITE = {
  messages: [{ role: 'user', content: { type: 'text', text: 'Write' } }],
  maxTokens: 9,
} as any;

/** A server whose tool, prompt and resource, each named `ask`, run `method`. */
export function serveAsking(method: (ctx: Context) => any, mcp: object = {}, setup: Setup = {}) {
  @Service()
  class Asking {
    @Tool({ name: 'ask' })
    tool(_: object, ctx: Context) {
      return method(ctx);
    }

    @Tool()
    other(_: object, ctx: Context) {
      return method(ctx);
    }

    @Prompt({ name: 'ask', complete: { word: (_self, _typed, _others, ctx) => method(ctx) } })
    prompt(_: object, ctx: Context) {
      return method(ctx);
    }

    @Resource({ name: 'ask', uri: 'ask://it', cache: { ttl: 1000, scope: 'public' } })
    resource(_: object, ctx: Context) {
      return method(ctx);
    }
  }
  return start({ classes: [Asking], ...setup, service: { mcp, ...setup.service } });
}

export const confirm = async (ctx: Context) => (await ctx.elicit({ key: 'sure', message: 'Sure?' })).action;

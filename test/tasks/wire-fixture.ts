// The tools that both wire forms are tried on.
import { Context, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

export const TOKENS = {
  ann: { name: 'ann', token: 'token-of-ann-0123456789', scopes: ['pay'] },
  bob: { name: 'bob', token: 'token-of-bob-0123456789' },
};
export const auth = { tokens: Object.values(TOKENS) };
export const Name = z.object({ name: z.string() });
export const named = (name: string) => ({ action: 'accept', content: { name } });

/** `release` lets every call of `hold` take one step. */
export function jobs() {
  let gate = deferred();
  const release = () => {
    gate.resolve();
    gate = deferred();
  };

  @Service()
  class Jobs {
    @Tool({ description: 'No task' })
    greet() {
      return 'hello';
    }

    @Tool({ description: 'Two steps', task: true })
    async hold(_: unknown, ctx: Context) {
      await gate.promise;
      ctx.progress(1, 2, 'halfway');
      await gate.promise;
      return 'held';
    }

    @Tool({ description: 'Always a task', task: { required: true } })
    must() {
      return 'done';
    }

    @Tool({ description: 'Fails', task: true, input: z.object({ code: z.number() }) })
    fail({ code }) {
      throw new RpcError(code, 'Out of stock');
    }

    @Tool({ description: 'Asks twice at once', task: true })
    async pair(_: unknown, ctx: Context) {
      const ask = (key: string) => ctx.elicit({ key, message: key, schema: Name });
      const answers = await Promise.all([ask('first'), ask('second')]);
      return answers.map(({ content }) => content.name).join(' and ');
    }

    @Tool({ description: 'Asks once', task: true })
    async ask(_: unknown, ctx: Context) {
      return ctx.elicit({ key: 'who', message: 'Who?', schema: Name }).then(
        ({ content }) => `Hello, ${content.name}`,
        (error) => `caught: ${error.message}`,
      );
    }

    @Tool({ description: 'Sends the user to a page', task: true })
    async visit(_: unknown, ctx: Context) {
      return (await ctx.elicit({ key: 'page', message: 'Sign', url: 'https://shop.example/sign' })).action;
    }

    @Tool({
      description: 'Much text, after an answer if it is to ask',
      task: true,
      input: z.object({ asks: z.boolean() }),
    })
    async large({ asks }, ctx: Context) {
      if (asks) await ctx.elicit({ key: 'who', message: 'Who?', schema: Name });
      return 'x'.repeat(200_000);
    }

    @Tool({ description: 'A list', task: true, output: z.array(z.number()) })
    primes() {
      return [2, 3];
    }

    @Tool({
      description: 'Repeats a marked value',
      task: true,
      input: z.object({ card: z.string() }),
      redact: ['card', 'pin'],
    })
    async pay({ card }, ctx: Context) {
      ctx.progress(1, 2, `Checking ${card}`);
      const { content } = await ctx.elicit({
        key: 'pin',
        message: `The PIN of ${card}?`,
        schema: z.object({ pin: z.string() }),
      });
      return `Charged ${card} with ${content.pin}`;
    }
  }
  return { classes: [Jobs], release };
}

function deferred() {
  let resolve: () => void;
  return { promise: new Promise<void>((done) => (resolve = done)), resolve };
}

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Changes, Context, Prompt, Resource, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const Text = z.object({ text: z.string() });

@Service()
export class Fixture {
  constructor(private readonly changes: Changes) {}

  /** Megabytes that are live after a full collection, on and off the heap. */
  @Tool()
  async memory() {
    for (let i = 0; i < 3; i++) {
      globalThis.gc();
      await nextTurn();
    }
    const { heapUsed, external } = process.memoryUsage();
    return { live: (heapUsed + external) / 2 ** 20, peak: process.resourceUsage().maxRSS / 1024 };
  }

  @Tool({ input: Text, redact: ['card'] })
  echo({ text }) {
    return { text };
  }

  @Tool()
  refuse() {
    throw new RpcError(7, 'No.');
  }

  @Tool()
  stream(_, ctx: Context) {
    ctx.progress(1);
    return 'done';
  }

  @Tool()
  async ask(_, ctx: Context) {
    return (await ctx.elicit({ message: 'Sure?' })).action;
  }

  /** Sends 200 MB of progress. */
  @Tool()
  async flood(_, ctx: Context) {
    for (let i = 1; i <= 2000; i++) {
      ctx.progress(i, 2000, String(i).padEnd(100_000, '.'));
      await nextTurn();
    }
    this.floods++;
  }
  floods = 0;

  @Tool()
  floodsDone() {
    return this.floods;
  }

  @Tool()
  large() {
    return 'word '.repeat(200_000);
  }

  @Tool()
  async touch() {
    await this.changes.resourceUpdated('test://thing/1');
  }

  @Tool({ input: z.object({ how: z.string() }) })
  misbehave({ how }) {
    const cycle = { self: {} };
    cycle.self = cycle;
    if (how === 'throw a string') throw 'a string';
    if (how === 'throw undefined') throw undefined;
    if (how === 'throw a hostile object')
      throw new Proxy({}, { get: this.refuse.bind(this), has: this.refuse.bind(this) });
    if (how === 'never return') return new Promise(() => undefined);
    if (how === 'leave a rejection') void Promise.reject(new Error('forgotten'));
    return { 'return a cycle': cycle, 'return a BigInt': { n: 1n } }[how] ?? 'returned';
  }

  @Resource({ uri: 'test://thing/{id}' })
  thing({ id }) {
    return id;
  }

  @Prompt()
  hello() {
    return 'Hello';
  }
}

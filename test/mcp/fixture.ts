import { Changes, Content, Context, Prompt, Resource, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { start, type Setup } from '../support/server.ts';
import { until } from '../support/until.ts';

const Text = z.object({ text: z.string() });
const Sum = z.object({ sum: z.number() });
const ICONS = [{ src: 'https://example.test/icon.png', mimeType: 'image/png' }];

/** A server with a little of everything. `mcp` is its `mcp:` section. */
export async function serve(mcp: object = {}, setup: Setup = {}) {
  /** The calls of `hold`, which last until the test releases them. */
  const held: { ctx: Context; release: (value?: unknown) => void }[] = [];
  let announcer: Changes;

  @Service()
  class Sample {
    constructor(changes: Changes) {
      announcer = changes;
    }

    @Tool({
      input: Text,
      title: 'Echo',
      icons: ICONS,
      annotations: { readOnlyHint: true },
      meta: { team: 'a' },
    })
    echo({ text }: z.infer<typeof Text>) {
      return text;
    }

    @Tool({ input: z.object({ terms: z.array(z.number()), scale: z.number().optional() }), output: Sum })
    add({ terms, scale = 1 }) {
      if (terms.length === 0) throw new RpcError(1001, 'Nothing to add.');
      return { sum: scale === 0 ? ('none' as never) : scale * terms.reduce((a, b) => a + b) };
    }

    @Tool({ output: z.array(z.number()) })
    primes() {
      return [2, 3];
    }

    @Tool()
    media() {
      return [
        'Look:',
        Content.image(Buffer.from('png'), 'image/png', { priority: 1 }),
        Content.audio(Buffer.from('wav'), 'audio/wav'),
        Content.link({ uri: 'note://readme', name: 'readme' }),
        Content.resource('note://readme', 'Read me', 'text/plain'),
      ];
    }

    @Tool()
    hold(_: object, ctx: Context) {
      return new Promise((release) => held.push({ ctx, release }));
    }

    @Tool()
    chatter(_: object, ctx: Context) {
      for (const step of [1, 1, 0, 2]) ctx.progress(step, 2, 'working');
      for (const level of ['debug', 'info', 'error'] as const) ctx.notify(level, level);
      return 'done';
    }

    @Tool()
    who(_: object, { client, headers, metadata }: Context) {
      return { client, tenant: headers['x-tenant'], metadata };
    }

    @Tool()
    crash() {
      throw new Error('the password is hunter2');
    }

    @Tool({ input: z.object({ region: z.string().meta({ 'x-mcp-header': 'Region' }) }) })
    route({ region }) {
      return region;
    }

    @Resource({ uri: 'note://readme', title: 'Readme', cache: { ttl: 5000, scope: 'public' } })
    readme() {
      return 'Read me';
    }

    @Resource({ uri: 'file:///文档.txt' })
    chinese() {
      return '你好';
    }

    @Resource({ uri: 'https://example.test', mimeType: 'image/png' })
    logo() {
      return Buffer.from('png');
    }

    @Resource({ uri: 'city://城市/{name}{?lang}', complete: { name: ['Beijing', 'Berlin', 'Paris'] } })
    city(variables) {
      if (variables.name === 'gone') throw new RpcError(1404, 'That city has gone.', { status: 404 });
      return variables.name === 'nowhere' ? undefined : variables;
    }

    @Prompt({
      description: 'Write a poem',
      input: z.object({ lines: z.number(), mood: z.enum(['glad', 'grim']).optional() }),
      complete: {
        lines: (_, typed, { mood }) => Array.from({ length: 150 }, (__, i) => `${mood}${typed}${i}`),
      },
    })
    poem({ lines }) {
      return Content.of(`Write ${lines + 1} lines`, Content.audio(Buffer.from('wav'), 'audio/wav'));
    }
  }

  const running = await start({ classes: [Sample], ...setup, service: { mcp, ...setup.service } });
  return { ...running, held, changes: announcer, holding: (index = 0) => until(() => held[index]) };
}

import { describe, expect, test } from '@jest/globals';
import { defineFilter, defineSource, type Changes } from 'mcp-berth';
import { until } from '../support/until.ts';
import { gateway, said, text, tool, upstream } from './support.ts';

const namesIn = (entries: any[]) => entries.map(({ name }) => name);
const listed = async (client: any) => ({
  tools: namesIn((await client.listTools()).tools),
  prompts: namesIn((await client.listPrompts()).prompts),
  resources: namesIn((await client.listResources()).resources),
  templates: namesIn((await client.listResourceTemplates()).resourceTemplates),
});
const NOTHING = { tools: [], prompts: [], resources: [], templates: [] };
const OTHERS = { prompts: ['greet'], resources: ['note'], templates: ['item'] };
const completion = (name: string) => ({
  ref: { type: 'ref/prompt', name },
  argument: { name: 'who', value: '' },
});
const greet = { name: 'greet', arguments: { who: 'Ann' } };

describe('selecting', () => {
  test.each([
    [
      { include: ['a*', 'gr*'], exclude: ['*_tool'], prefix: 'x_' },
      { tools: ['x_add'], prompts: ['x_greet'] },
    ],
    [{ include: ['add*'], exclude: ['x_add_tool'], prefix: 'x_' }, { tools: ['x_add'] }],
    [{ include: ['test://*'] }, { resources: ['note'], templates: ['item'] }],
    [{ include: ['*'], kinds: ['prompts'] }, { prompts: ['greet'] }],
    [{ read_only: true }, { tools: ['echo'], ...OTHERS }],
    [{ methods: [{ method: 'add', name: 'sum' }, { method: 'greet' }] }, { tools: ['sum'] }],
    [{ methods: [{ method: 'greet', name: 'hello' }], kinds: ['prompts'] }, { prompts: ['hello'] }],
  ])('%j', async (entry, expected) => {
    const gw = await gateway(await upstream('2025-http'), { entry });
    expect(await listed(await gw.join())).toEqual({ ...NOTHING, ...expected });
  });

  test('a renamed tool is called by its own name, and nothing else can be reached', async () => {
    const up = await upstream('2026-http');
    const gw = await gateway(up, {
      entry: { methods: [{ method: 'echo', name: 'say', description: 'Says it' }] },
      mcp: { search: { enabled: true } },
    });
    const client = await gw.join();
    const through = (name: string) =>
      client.callTool({ name: 'call_tool', arguments: { name, arguments: { text: 'hi' } } });
    expect(said(await through('say'))).toBe('hi');
    const found = await client.callTool({ name: 'search_tools', arguments: { query: 'says add tool echo' } });
    expect(found.structuredContent.tools).toMatchObject([{ name: 'say', description: 'Says it' }]);

    const before = up.received.length;
    for (const name of ['echo', 'add', '/up/add']) {
      await expect(client.callTool({ name })).rejects.toThrow('Unknown tool');
      expect(said(await through(name))).toContain('Unknown tool');
    }
    await expect(client.getPrompt(greet)).rejects.toThrow('Unknown prompt');
    await expect(client.complete(completion('greet'))).rejects.toThrow('Unknown');
    await expect(client.readResource({ uri: 'test://note' })).rejects.toThrow();
    expect(up.received.slice(before)).toEqual([]);
  });

  test('a switch turns its tools and prompts off', async () => {
    let changes!: Changes;
    const gw = await gateway(await upstream('2025-http'), {
      entry: { include: ['echo', 'greet'] },
      classes: [defineSource('switches', () => ({ load: () => [], watch: (_, given) => (changes = given) }))],
    });
    await changes.setEnabled('tool', 'echo', false);
    await changes.setEnabled('prompt', 'greet', false);
    const client = await gw.join();
    expect(await listed(client)).toEqual(NOTHING);
    await expect(client.complete(completion('greet'))).rejects.toThrow('Unknown');
  });

  test('names that the upstream lacks are warnings, and apply once it has them', async () => {
    const up = await upstream('2025-http');
    const gw = await gateway(up, {
      entry: { methods: [{ method: 'later', name: 'renamed' }], include: ['new_*'], exclude: ['new_secret'] },
      mcp: { search: { enabled: true, pinned: ['renamed', 'new_off', 'new_secret'] } },
      service: { tools: { new_off: { enabled: false } } },
    });
    await until(() => gw.logText().includes('is listening'));
    for (const warning of [
      'has no method \\"later',
      'new_secret\\" matches no',
      'tools.new_off',
      'pinned[0]',
    ])
      expect(gw.logText()).toContain(warning);

    for (const name of ['later', 'new_off', 'new_secret']) up.catalog.add(tool(name), () => text(name));
    const client = await gw.join();
    await until(async () => (up.catalog.changed('tools'), (await listed(client)).tools.includes('renamed')));
    expect((await listed(client)).tools).toEqual(['search_tools', 'call_tool', 'renamed']);
    expect(said(await client.callTool({ name: 'renamed' }))).toBe('later');
    await expect(client.callTool({ name: 'new_off' })).rejects.toThrow('Unknown tool');
  });

  test.each([
    [{ entry: { tags: ['a'] } }, 'has no tags'],
    [{ entry: { include: ['*', '!add'] } }, 'cannot be negated'],
    [{ entry: { kinds: ['tools'] } }, 'it selects nothing'],
    [{ entry: { include: ['*'], kinds: [] } }, 'kinds'],
    [{ entry: { methods: [{ method: 'a', name: 'b' }, { method: 'b' }] } }, 'duplicate tool "b"'],
    [{ service: { tools: { later: { filter: ['absent'] } } } }, 'unknown filter "absent"'],
    [{ entry: { include: ['*'], prefix: 'x_' }, service: { tools: { add: {} } } }, 'no tool is named "add"'],
    [{ service: { tools: { 'files.erase': { enabled: false } } } }, 'no tool is named "files.erase"'],
    [
      {
        classes: [
          defineSource('own', () => ({ load: () => [], toolSources: [{ name: 'own', tools: () => [] }] })),
        ],
      },
      "could list the name of a caller's own tool",
    ],
  ])('a mistake in the file stops the start before the upstream is reached: %j', async (options, message) => {
    const up = await upstream('2025-http');
    await expect(gateway(up, options)).rejects.toThrow(message);
    expect(up.requests).toEqual([]);
  });

  test('a key that does nothing for an upstream gets a warning, even at its default', async () => {
    const gw = await gateway(await upstream('2025-http'), {
      entry: { include: ['*'], check_arguments: true },
    });
    await until(() => gw.logText().includes('is listening'));
    expect(gw.logText()).toMatch(/check_arguments.*does nothing for the MCP server up/);
  });
});

describe("an entry's policy", () => {
  const requests = (client: any) => [
    () => client.getPrompt(greet),
    () => client.complete(completion('greet')),
    () => client.readResource({ uri: 'test://note' }),
  ];

  test('its scopes and filters guard prompts, completions and resources', async () => {
    const seen: string[] = [];
    const gw = await gateway(await upstream('2025-http'), {
      entry: { include: ['*'], policy: { scopes: ['up'], filter: ['spy'] } },
      extensions: [defineFilter('spy', (ctx, request, next) => (seen.push(ctx.method), next()))],
      service: {
        auth: {
          tokens: [
            { name: 'ann', token: 'ann-0123456789abcdef', scopes: ['up'] },
            { name: 'bob', token: 'bob-0123456789abcdef' },
          ],
        },
      },
    });
    const as = (who: string) =>
      gw.join('2025', { headers: { authorization: `Bearer ${who}-0123456789abcdef` } });
    const bob = await as('bob');
    expect(await listed(bob)).toEqual(NOTHING);
    for (const request of requests(bob)) await expect(request()).rejects.toThrow(/scope/);
    seen.length = 0;
    for (const request of requests(await as('ann'))) await request();
    expect(seen).toEqual(['prompts/get', 'completion/complete', 'resources/read']);
  });

  test('its rate limit counts completions with their prompt, and apart from a tool of that name', async () => {
    const up = await upstream('2025-http');
    up.catalog.add(tool('greet'), () => text('a tool'));
    const gw = await gateway(up, {
      entry: { include: ['*'], policy: { rate_limit: { calls: 1, per: '1h' } } },
    });
    const client = await gw.join();
    const [prompt, complete, read] = requests(client);
    await prompt();
    await read();
    expect(said(await client.callTool({ name: 'greet' }))).toBe('a tool');
    for (const request of [prompt, complete, read]) await expect(request()).rejects.toThrow('Too many calls');
  });

  test('its max_result_size refuses a larger prompt or resource', async () => {
    const up = await upstream('2025-http');
    const gw = await gateway(up, { entry: { include: ['*'], policy: { max_result_size: 500 } } });
    const client = await gw.join();
    const [prompt, , read] = requests(client);
    await Promise.all([prompt(), read()]);
    up.catalog.note = 'x'.repeat(600);
    await expect(read()).rejects.toThrow('over its limit of 500');
    await expect(client.getPrompt({ name: 'greet', arguments: { who: up.catalog.note } })).rejects.toThrow(
      'over its limit of 500',
    );
  });
});

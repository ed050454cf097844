import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { connect } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { gateway, raw, said, text, tool } from './support.ts';

const serving = (tools: object[], prompts: object[] = []) =>
  raw(
    { 'prompts/list': () => ({ prompts }), 'tools/call': ({ params }) => text(params) },
    { over: 'http', tools, capabilities: { tools: {}, prompts: {} } },
  );

/** With no client between, since those drop the members that they do not know. */
async function post(url: string, method: string, params = '', name?: string): Promise<any> {
  const meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientCapabilities': {},
  };
  const response = await fetch(url, {
    method: 'POST',
    headers: {
      'content-type': 'application/json',
      accept: 'application/json',
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': method,
      ...(name && { 'mcp-name': name }),
    },
    body: `{"jsonrpc":"2.0","id":1,"method":"${method}","params":{${params}"_meta":${JSON.stringify(meta)}}}`,
  });
  return ((await response.json()) as any).result;
}

describe('a sound definition', () => {
  const whole = {
    name: 'whole',
    title: 'Whole',
    description: 'Has everything',
    inputSchema: {
      $schema: 'http://json-schema.org/draft-07/schema#',
      type: 'object',
      properties: {
        at: { $ref: '#/definitions/At' },
        n: { type: 'integer', default: 3 },
        s: { pattern: '^(a+)+$' },
      },
      definitions: { At: { type: 'array', items: [{ type: 'number' }], additionalItems: false } },
      additionalProperties: false,
    },
    outputSchema: { type: 'object', properties: { next: { $ref: '#' } }, 'x-own': 1 },
    annotations: { readOnlyHint: true, own: 'hint' },
    icons: [{ src: 'data:image/png;base64,AA==', sizes: ['1x1'] }],
    _meta: { 'example.com/key': [1] },
    securitySchemes: [{ type: 'noauth' }],
  };
  const prompt = {
    name: 'Two words',
    own: true,
    arguments: [
      { name: 'z', required: true },
      { name: '1', own: 1 },
    ],
  };

  test('is listed as written, but for execution', async () => {
    const gw = await gateway(await serving([{ ...whole, execution: { taskSupport: 'optional' } }], [prompt]));
    expect((await post(gw.mcp, 'tools/list')).tools).toEqual([whole]);
    expect((await post(gw.mcp, 'prompts/list')).prompts).toEqual([prompt]);
  });

  test('gets its arguments as they were sent, even where the service is strict', async () => {
    const up = await serving([whole]);
    const gw = await gateway(up, { service: { strict_arguments: true } });
    const args = { at: '[1]', N: '4', none: null, s: `${'a'.repeat(60)}!` };
    const result = await post(
      gw.mcp,
      'tools/call',
      `"name":"whole","arguments":${JSON.stringify(args)},`,
      'whole',
    );
    expect(JSON.parse(said(result)).arguments).toEqual(args);
  });

  test('keeps numbers of 64 bits numbers, in its schema and in its arguments', async () => {
    const list =
      '{"tools":[{"name":"wide","inputSchema":{"type":"object","properties":{"id":{"maximum":9223372036854775807}}}}]}';
    const up = await raw(
      {
        'tools/list': ({ id }, peer) => peer.send(`{"jsonrpc":"2.0","id":${id},"result":${list}}`),
        'tools/call': (_, peer) => text(peer.text),
      },
      { over: 'http' },
    );
    const gw = await gateway(up);
    expect((await post(gw.mcp, 'tools/list')).tools[0].inputSchema.properties.id).toEqual({
      maximum: 2 ** 63,
    });
    const result = await post(
      gw.mcp,
      'tools/call',
      '"name":"wide","arguments":{"id":9007199254740993},',
      'wide',
    );
    expect(said(result)).toContain('{"id":9007199254740993}');
  });
});

describe('a faulty definition', () => {
  const object = { type: 'object' };
  const deep = (levels: number): object => (levels === 0 ? {} : { not: deep(levels - 1) });
  const header = { type: 'number', 'x-mcp-header': 'Amount' };
  /** What the upstream lists, and what is served of it. */
  const cases: [object, object | undefined][] = [
    [{}, {}],
    [
      { inputSchema: { properties: { a: true }, required: null } },
      { inputSchema: { ...object, properties: { a: {} } } },
    ],
    [{ inputSchema: { ...object, properties: [], required: 'a' } }, {}],
    [
      { inputSchema: { properties: { a: header } } },
      { inputSchema: { ...object, properties: { a: { type: 'number' } } } },
    ],
    [{ outputSchema: { ...object, properties: { a: { $ref: '#/$defs/Gone' } } } }, {}],
    [{ outputSchema: { ...object, properties: { a: { pattern: '(?P<a>x)' } } } }, {}],
    [{ outputSchema: { ...object, $id: 'urn:a' } }, { outputSchema: object }],
    [
      {
        outputSchema: {
          ...object,
          properties: { a: { $id: 'urn:a', type: 'string' }, b: { $ref: 'urn:a' } },
        },
      },
      {
        outputSchema: {
          ...object,
          properties: { a: { type: 'string' }, b: { $ref: '#/$defs/urn_a' } },
          $defs: { urn_a: { type: 'string' } },
        },
      },
    ],
    [
      { outputSchema: { ...object, not: { $ref: '#/$defs/9%' }, $defs: { '9%': { type: 'null' } } } },
      { outputSchema: { ...object, not: { $ref: '#/$defs/9_' }, $defs: { '9_': { type: 'null' } } } },
    ],
    [{ outputSchema: { ...object, own: { a: { $anchor: 'a' }, b: { $anchor: 'a', ...object } } } }, {}],
    [{ outputSchema: { ...object, oneOf: Array.from({ length: 3000 }, (_, i) => ({ const: i })) } }, {}],
    [{ title: 1, description: null, icons: 'x', _meta: [] }, {}],
    [{ description: 'Cut \ud83d' }, { description: 'Cut \ufffd' }],
    [{ annotations: { readOnlyHint: true, destructiveHint: 'no' } }, { annotations: { readOnlyHint: true } }],
    [{ inputSchema: { type: 'string' } }, undefined],
    [{ inputSchema: deep(110) }, undefined],
  ];

  test.each(['2025', '2026'] as const)('costs itself alone, for a client of %s', async (way) => {
    const prompts = [
      { name: 'bad', arguments: ['a'] },
      { name: 'good', arguments: null },
    ];
    const gw = await gateway(
      await serving(
        cases.map(([given], i) => ({ name: `t${i}`, ...given })),
        prompts,
      ),
    );
    const client = await gw.join(way);
    expect((await client.listTools()).tools).toEqual(
      cases.flatMap(([, served], i) => (served ? { name: `t${i}`, inputSchema: object, ...served } : [])),
    );
    expect((await client.listPrompts()).prompts).toEqual([{ name: 'good' }]);
    await until(() => gw.logText().includes('tool t4 (its outputSchema is left out'));
  });

  test('with a bad x-mcp-header is left out where its upstream would demand the header', async () => {
    const tools = [tool('bad', { a: header }), tool('good')];
    const gw = await gateway(await raw({}, { over: 'http', revision: '2026-07-28', tools }));
    expect((await post(gw.mcp, 'tools/list')).tools).toEqual([tool('good')]);
  });

  test('whatever it holds, the official clients can read the list', async () => {
    const keywords = `type $ref $id id $anchor $schema pattern required enum const nullable items prefixItems not anyOf
      minimum exclusiveMinimum uniqueItems properties $defs patternProperties dependencies additionalProperties x-mcp-header`;
    const odd = fc.constantFrom(
      null,
      true,
      false,
      0,
      1,
      '',
      '#',
      '#/$defs/a',
      '(',
      'a',
      'string',
      'object',
      [],
      ['a'],
      {},
    );
    const { schema } = fc.letrec((tie) => ({
      schema: fc.dictionary(
        fc.constantFrom(...keywords.split(/\s+/)),
        fc.oneof(
          { maxDepth: 3 },
          odd,
          odd,
          tie('schema'),
          fc.record({ a: tie('schema') }),
          fc.tuple(tie('schema')),
        ),
        { maxKeys: 2 },
      ),
    }));
    const rooted = fc.oneof(
      schema,
      schema.map((a) => ({ ...object, properties: { a } })),
    );
    const members = {
      inputSchema: rooted,
      outputSchema: rooted,
      annotations: odd,
      icons: odd,
      _meta: odd,
      title: odd,
    };
    const samples = fc.sample(fc.record(members, { requiredKeys: ['outputSchema'] }), {
      seed: 1,
      numRuns: 300,
    });
    const up = await serving(samples.map((sample, i) => ({ name: `t${i}`, ...sample })));
    const gw = await gateway(up, {
      entry: { include: ['*'] },
      service: { tools: { t1: { max_result_size: 999, trim_lists: true } } },
    });
    for (const way of ['2025', '2026'] as const) {
      const { tools } = await (await connect(way, gw.mcp)).listTools();
      expect(tools.length).toBeGreaterThan(samples.length * 0.8);
      expect(tools.filter(({ outputSchema }) => outputSchema).length).toBeGreaterThan(samples.length * 0.2);
    }
    await until(() => gw.logText().includes('is listening'));
    expect(gw.lines().filter(({ M }) => M.includes('not shown'))).toHaveLength(1);
    expect(gw.lines().filter(({ L }) => L === 'WARN').length).toBeLessThan(30);
  });
});

test('a prompt is completed by its own name, and has no values if its upstream completes nothing', async () => {
  const complete = ({ params }, peer) =>
    params.argument.name === 'a' ? { completion: { values: [params.ref.name] } } : peer.refuse(-32601);
  const up = await raw(
    { 'prompts/list': () => ({ prompts: [{ name: 'own' }] }), 'completion/complete': complete },
    { over: 'http', revision: '2024-11-05', capabilities: { prompts: {} } },
  );
  const client = await (await gateway(up, { entry: { include: ['*'], prefix: 'p_' } })).join();
  const valuesOf = async (name: string) =>
    (await client.complete({ ref: { type: 'ref/prompt', name: 'p_own' }, argument: { name, value: '' } }))
      .completion.values;
  expect([await valuesOf('a'), await valuesOf('b')]).toEqual([['own'], []]);
});

test('names are portable, and each reaches its own tool', async () => {
  const own = [
    'a.b',
    'a_b',
    'files/read',
    '读取',
    '写入',
    `${'x'.repeat(70)}1`,
    `${'x'.repeat(70)}2`,
    '__proto__',
    '1.1.1.1',
  ];
  const gw = await gateway(await serving(own.map((name) => tool(name))), {
    entry: { include: ['*'], prefix: 'p_' },
  });
  const client = await gw.join('2026');
  const names = (await client.listTools()).tools.map(({ name }) => name);
  expect(names.slice(0, 2)).toEqual(['p_a_b', 'p_files_read']);
  const reached = [];
  for (const name of names) {
    expect(name).toMatch(/^p_[\w-]{1,62}$/);
    reached.push(JSON.parse(said(await client.callTool({ name }))).name);
  }
  expect(reached).toEqual(own.slice(1));
});

test('the names that become labels are bounded', async () => {
  const gw = await gateway(await serving(Array.from({ length: 2001 }, (_, i) => ({ name: `t${i}` }))));
  for (const name of ['t1999', 't2000']) await post(gw.mcp, 'tools/call', `"name":"${name}",`, name);
  const served = (await gw.metrics()).split('\n').filter((line) => line.includes('service="trpc.test'));
  expect(['t1999', 't2000', '_OTHER'].filter((name) => served.join().includes(`"${name}"`))).toEqual([
    't1999',
    '_OTHER',
  ]);
});

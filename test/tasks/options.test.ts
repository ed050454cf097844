// The `task` option of a tool and of its policy.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Ajv } from 'ajv';
import { defineSource, Method, Service, Tool, ToolSource } from 'mcp-berth';
import { parse } from 'yaml';
import { editorSchema } from '../../framework/config/editor-schema.ts';
import { readConfig } from '../../framework/config/read-config.ts';
import { readService, serviceFile } from '../config/support.ts';
import { rpc } from '../mcp/wire.ts';
import { project } from '../support/berth.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { extensionClient, replica } from './support.ts';

const fitsEditor = new Ajv({ allowUnionTypes: true }).compile(editorSchema());

test.each([
  ['true', true],
  ['Off', false],
  ['"yes"', true],
  ['"${ON}"', true],
  ['"${UNSET:-false}"', false],
  ['"${UNSET:-}"', undefined],
  ['{}', {}],
  ['{ required: on, ttl: 2h, restart: "${ON}" }', { required: true, ttl: 7_200_000, restart: true }],
])('the file and the editor take task: %s', (written, value) => {
  const keys = `tools: { a: { task: ${written} } }\nmcp: { expose: [{ backend: b, policy: { task: ${written} } }] }`;
  const { service, problems } = readService(keys, { ON: 'true' });
  expect(problems).toEqual([]);
  expect([service.tools.a.task, service.mcp.expose[0].policy.task]).toEqual([value, value]);
  expect(fitsEditor(parse(serviceFile(keys)))).toBe(true);
});

test.each([
  ['required', 'task', '"required" is not true, false or a mapping', 'any of: required, ttl, restart'],
  ['[restart]', 'task', 'expected true, false or a mapping, but found a list', 'Write true or false'],
  ['{ restrat: true }', 'task.restrat', 'unknown key', 'Did you mean "restart"?'],
  ['{ manual: true }', 'task.manual', 'unknown key', 'required, ttl, restart'],
  ['{ ttl: 0 }', 'task.ttl', 'must be at least 1', 'Correct it.'],
  ['{ required: maybe }', 'task.required', 'is not true or false', 'Write true or false'],
])('they refuse task: %s', (written, key, message, fix) => {
  const keys = `tools: { a: { task: ${written} } }`;
  expect(readService(keys).problems).toMatchObject([
    {
      severity: 'error',
      line: 5,
      key: `server.service[0].tools.a.${key}`,
      message: expect.stringContaining(message),
      fix: expect.stringContaining(fix),
    },
  ]);
  expect(fitsEditor(parse(serviceFile(keys)))).toBe(false);
});

test('an empty task draws a warning', () => {
  expect(readService('tools: { a: { task: } }').problems).toMatchObject([
    { severity: 'warning', key: 'server.service[0].tools.a.task', fix: 'Write true or false.' },
  ]);
});

test.each([
  ['{ ttl: 1m }', '{ restart: true }', { ttl: 60_000, restart: true }],
  ['{ ttl: 1m }', 'false', false],
  ['{ ttl: 1m }', 'true', true],
  ['{ ttl: 1m }', '"${UNSET:-}"', { ttl: 60_000 }],
  ['false', '{ ttl: 1m }', { ttl: 60_000 }],
  ['true', '!reset ', undefined],
])('%s under an overlay of %s', (base, over, value) => {
  const folder = project({ 'base.yaml': serviceFile(`tools: { a: { task: ${base} } }`) });
  const overlay = join(folder, 'over.yaml');
  writeFileSync(overlay, serviceFile(`tools: { a: { task: ${over} } }`));
  const { config, problems } = readConfig({ conf: join(folder, 'base.yaml'), overlay: [overlay], env: {} });
  expect(problems).toEqual([]);
  expect(config.server.service[0].tools.a.task).toEqual(value);
});

test.each([
  ['yes', 'The option "task" of @Tool must be true, false or an object of options.'],
  [null, 'must be true, false or an object'],
  [{ restrat: true }, 'the task of @Tool has no option "restrat". Did you mean "restart"?'],
  [{ ttl: '10m' }, 'The option "ttl" of the task of @Tool must be a whole number of milliseconds above 0.'],
  [{ ttl: Infinity }, 'a whole number of milliseconds'],
  [{ required: 'true' }, 'must be true or false'],
])('@Tool refuses task: %j', (task, message) => {
  expect(() => {
    class Wrong {
      @Tool({ task } as any)
      work() {}
    }
    return Wrong;
  }).toThrow(message);
});

@Service()
class Jobs {
  @Tool({ description: 'A task', task: { ttl: 60_000, required: true } })
  long() {
    return 'long';
  }

  @Tool({ description: 'No task' })
  short() {
    return 'short';
  }

  @Method()
  Count() {
    return {};
  }
}

const withTool = (task: unknown) => [
  defineSource('data', () => ({
    load: () => [{ kind: 'tool', name: 'work', description: 'Work', task, run: () => 'done' } as any],
  })),
];

test.each([
  [{ tools: { Count: { task: true } } }, 'tools.Count.task: Count is a @Method'],
  [
    { mcp: { revisions: ['2025-06-18'] } },
    'tool long (Jobs.long): it requires a task, and none of mcp.revisions',
  ],
  [
    { mcp: { tasks: { tools: { enabled: true } } }, tools: { task_status: { task: true } } },
    'task_status cannot be a task',
  ],
  [
    { mcp: { tasks: { tools: { enabled: true } } }, tools: { task_status: { enabled: false } } },
    'could not get their results',
  ],
])('a server refuses to start with %j', async (service, message) => {
  await expect(start({ classes: [Jobs], service })).rejects.toThrow(message);
});

const warningsOf = async (setup) => {
  const { server, lines } = await start(setup);
  await server.close();
  return lines()
    .map((line) => JSON.stringify(line))
    .filter((line) => /"warn"/i.test(line));
};

test.each([
  [{ restart: true }, {}, 'restart has no effect'],
  [{ ttl: 600 }, {}, 'write 600s in the file, or 600_000 in code'],
  [{ ttl: 3600 }, {}, "a task's ttl is 3600 ms"],
  [true, { mcp: { tasks: { ttl: 86_400 } } }, "a task's ttl is 86400 ms"],
  [true, { tools: { work: { timeout: '2h' } } }, 'ends at its ttl of 3600000 ms'],
  [{ ttl: 5000 }, { tools: { work: { timeout: '6s', task: true } } }, 'ends at its ttl of 5000 ms'],
  [true, { mcp: { tasks: { tools: { enabled: true, wait: '1m' } } } }, 'give up on a call after 60 s'],
  [true, { mcp: { tasks: { tools: { enabled: true, wait: 10 } } } }, 'For seconds, write 10s.'],
  [false, { protocol: 'http', tools: { work: { task: true } } }, 'does not speak MCP'],
])('task: %j with %j draws one warning', async (task, service, warning) => {
  expect(await warningsOf({ classes: withTool(task), service })).toEqual([expect.stringContaining(warning)]);
});

test.each([
  [{ ttl: 18_000 }, {}],
  [{ restart: true }, { tools: { work: { task: false } } }],
  [{ restart: true, required: true }, { protocol: 'http' }],
  [{ required: true }, { mcp: { revisions: ['2025-06-18'], tasks: { tools: { enabled: true } } } }],
])('task: %j with %j draws none', async (task, service) => {
  expect(await warningsOf({ classes: withTool(task), service })).toEqual([]);
});

test('over http, a tool that requires a task runs inline', async () => {
  const { url } = await start({ classes: [Jobs], service: { protocol: 'http' } });
  const response = await fetch(`${url}/Jobs/long`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: '{}',
  });
  expect(await response.json()).toEqual({ result: 'long' });
});

test("the file's keys replace the class's, and follow a reload", async () => {
  const { mcp, reload } = await start({ classes: [Jobs], onDisk: true });
  const client = await extensionClient(mcp);
  const without = await extensionClient(mcp, {}, {});
  expect((await client.call('long')).result.ttlMs).toBe(60_000);
  expect((await client.call('short')).said).toBe('short');

  const tools = { long: { task: { required: false } }, short: { task: { ttl: '5m' } } };
  await reload({ service: { tools } });
  expect((await client.call('long')).result.ttlMs).toBe(60_000);
  expect((await without.call('long')).said).toBe('long');
  const id = await client.create('short');
  expect(await client.ended(id)).toMatchObject({ ttlMs: 300_000, result: { content: [{ text: 'short' }] } });

  await reload({ service: { tools: { long: { task: false } } } });
  expect((await client.call('long')).said).toBe('long');
  expect((await client.get(id)).status).toBe('completed');
});

@Service()
class Macros {
  @ToolSource()
  macros() {
    return [
      { name: 'may', description: 'May', task: true, run: () => 'may' },
      { name: 'must', description: 'Must', task: { required: true }, run: () => 'must' },
      { name: 'bare', description: 'Bare', run: () => 'bare' },
    ];
  }
}

test("a caller's own tool is a task by its option, or by a policy", async () => {
  for (const [name, server] of [
    ['must', await replica({ classes: [Macros] })],
    ['bare', await start({ classes: [Macros], service: { tools: { bare: { task: true } } } })],
  ] as const) {
    const client = await extensionClient(server.mcp);
    expect((await client.ended(await client.create(name))).result.content[0].text).toBe(name);
  }
});

test('while tasks are off, it runs inline or is left out, and the log has the fix', async () => {
  const { mcp, logText } = await start({ classes: [Macros] });
  const client = await extensionClient(mcp);
  const { tools } = (await client.send(rpc('tools/list'))).result;
  expect(tools.map(({ name }) => name)).toEqual(['may', 'bare']);
  expect((await client.call('may')).said).toBe('may');
  await until(() => /tool may: .*runs inline\. Add mcp\.tasks/.test(logText()));
  await until(() => /tool must: .*off for this service\. Add mcp\.tasks/.test(logText()));
});

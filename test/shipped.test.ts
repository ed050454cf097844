// The services that `npm start` serves, through the built command and the official clients.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { BERTH, berth, freePort, ROOT } from './support/berth.ts';
import { connect, launch, WAYS } from './support/clients.ts';
import { sumOf } from './support/server.ts';
import { until } from './support/until.ts';

let server: ReturnType<typeof berth>;
let mcp: string;
let metrics: string;

beforeAll(async () => {
  server = berth(['serve'], {
    env: { PORT: 0, METRICS_PORT: 0, HTTP_PORT: 0, TRPC_PORT: 0, ADMIN_PORT: await freePort() },
  });
  [, mcp] = await server.printed(/Streamable HTTP: (\S+)/);
  [, metrics] = await server.printed(/metrics: (\S+)/);
});

const call = async (client, name, args) =>
  (await client.callTool({ name, arguments: args })).structuredContent;

async function expectEverythingToWork(client) {
  const { tools } = await client.listTools();
  expect(tools.map(({ name }) => name)).toEqual(['current_time', 'find_division', 'list_subdivisions']);

  const now = await call(client, 'current_time', { zone: 'Asia/Kathmandu' });
  expect(now.time).toMatch(/\+05:45$/);
  expect(Date.parse(now.time)).toBe(now.unix * 1000);
  expect(Math.abs(now.unix - Date.now() / 1000)).toBeLessThan(60);

  const { divisions } = await call(client, 'find_division', { query: '深圳 南山区' });
  expect(divisions).toEqual([
    { code: '440305', name: '南山区', level: 'county', full_name: '广东省深圳市南山区', parent: '440300' },
  ]);

  const { resourceTemplates } = await client.listResourceTemplates();
  expect(resourceTemplates[0].uriTemplate).toBe('division://china/{code}');
  const { contents } = await client.readResource({ uri: 'division://china/440300' });
  expect(JSON.parse(contents[0].text).subdivisions).toContainEqual(divisions[0]);

  expect((await client.listPrompts()).prompts[0].arguments).toMatchObject([
    { name: 'address', required: true },
  ]);
  const { messages } = await client.getPrompt({
    name: 'complete_address',
    arguments: { address: '南山区科技园' },
  });
  expect(messages[0].content.text).toContain('南山区科技园');
}

test.each(WAYS)('the %s client lists and calls tools, reads resources and gets prompts', async (way) => {
  const count = async () =>
    sumOf(await (await fetch(metrics)).text(), 'mcp_server_operation_duration_seconds_count', {
      gen_ai_tool_name: 'find_division',
    });
  const [before, logged] = [await count(), server.output.stdout.length];
  await expectEverythingToWork(await connect(way, mcp));

  expect(await count()).toBe(before + 1);
  const log = () => server.output.stdout.slice(logged);
  await until(() => log().includes('prompts/get'));
  expect(log()).toMatch(/\trequest\t.*深圳 南山区/);
  expect(log()).toMatch(/\t(response|event)\t.*广东省深圳市南山区/);
});

test.each(['2025', '2026'] as const)('the %s client does the same over stdio', async (way) => {
  await expectEverythingToWork(await launch(way, [BERTH, 'stdio'], ROOT));
});

describe('the look-up of divisions', () => {
  test.each([
    ['11', '北京市'],
    ['4403', '广东省深圳市'],
    ['110105', '北京市朝阳区'],
    ['110101001000', '北京市东城区东华门街道'],
    ['４２９００４', '湖北省仙桃市'],
    ['北京 朝阳', '北京市朝阳区'],
    ['深圳市南山区', '广东省深圳市南山区'],
  ])('finds %s', async (query, fullName) => {
    const { divisions } = await call(await connect('2026', mcp), 'find_division', { query });
    expect(divisions[0].full_name).toBe(fullName);
  });

  test('lists the provinces', async () => {
    expect((await call(await connect('2026', mcp), 'list_subdivisions', {})).total).toBe(34);
  });
});

test('a city in place of a zone gets the zone suggested', async () => {
  const client = await connect('2026', mcp);
  const result = await client.callTool({ name: 'current_time', arguments: { zone: 'New York' } });
  expect(result).toMatchObject({
    isError: true,
    content: [{ text: expect.stringContaining('America/New_York') }],
  });
});

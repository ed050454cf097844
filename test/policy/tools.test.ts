import { expect, test } from '@jest/globals';
import { Code, defineFilter } from 'mcp-berth';
import { bearer, challengeOf, json, stateless } from '../auth/support.ts';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { errorOf, startTools, textOf } from './support.ts';

test.each([
  [{ ecoh: { enabled: false } }, /no tool is named "ecoh"[^]*echo/],
  [{ echo: { filter: ['absent'] } }, /unknown filter "absent"/],
  [{ echo: { rate_limit: { per: '1s' } } }, /calls/],
  [{ echo: { max_concurrent: 0 } }, /max_concurrent/],
  [{ echo: { enable: false } }, /enabled/],
])('the policy %j stops startup', async (tools, message) => {
  await expect(startTools(tools)).rejects.toThrow(message);
});

test.each(WAYS)('a tool that is not enabled is neither listed nor callable (%s)', async (way) => {
  const { mcp } = await startTools({ echo: { enabled: false } });
  const client = await connect(way, mcp, { headers: bearer('token-a') });
  expect((await client.listTools()).tools.map(({ name }: any) => name)).toEqual([
    'hold',
    'fail',
    'confirm',
    'rows',
    'picture',
  ]);
  await expect(client.callTool({ name: 'echo' })).rejects.toThrow(/Unknown tool/);
});

test("a tool's timeout replaces the service's, and aborts the call", async () => {
  const { call, held } = await startTools({ hold: { timeout: '150ms' } }, { timeout: 1 });
  const result = await call('hold');
  expect(textOf(result)).toContain('after 150 ms');
  expect(errorOf(result).code).toBe(Code.Timeout);
  expect(held[0].ctx.signal.aborted).toBe(true);
});

test('a negative timeout means none', async () => {
  const { call, held } = await startTools({ hold: { timeout: -1 } }, { timeout: 1 });
  const result = call('hold');
  const { ctx, letGo } = await until(() => held[0]);
  expect(ctx.deadline).toBeUndefined();
  letGo();
  expect(textOf(await result)).toBe('done');
});

test("a tool's filters run inside the service's, once each, and for that tool alone", async () => {
  const seen: string[] = [];
  const extensions = ['outer', 'inner'].map((name) =>
    defineFilter(name, (ctx, _, next) => (seen.push(`${name} ${ctx.name}`), next())),
  );
  const { call } = await startTools(
    { echo: { filter: ['inner', 'outer'] } },
    { filter: ['outer'] },
    { extensions },
  );
  await call('echo');
  await call('rows');
  expect(seen).toEqual(['outer echo', 'inner echo', 'outer rows']);
});

test('scopes in the file add to those in the class', async () => {
  const tokens = Object.entries({ a: ['read'], b: ['audit'], c: ['read', 'audit'] }).map(
    ([name, scopes]) => ({ name, token: `token-${name}`, scopes }),
  );
  const { send, mcp, refusals } = await startTools({ rows: { scopes: ['audit'] } }, { auth: { tokens } });
  for (const caller of ['a', 'b'])
    expect(challengeOf(await send('rows', {}, caller)).scope).toBe('read audit');
  expect((await send('rows', {}, 'c')).status).toBe(200);
  expect(JSON.stringify(await json(stateless(mcp, 'token-a', 'tools/list')))).not.toContain('rows');
  expect(await refusals('scope', 'rows')).toBe(2);
});

test('long text is shortened between characters, with a notice', async () => {
  const { call } = await startTools({ echo: { max_result_size: 10 } });
  expect((await call('echo', { text: '0123456789' })).content).toHaveLength(1);
  const { content, isError } = await call('echo', { text: '汉'.repeat(100) });
  expect(isError).toBeUndefined();
  expect(content.map(({ text }: any) => text)).toEqual([
    '汉汉汉',
    expect.stringMatching(/Shortened from 300/),
  ]);
});

test.each(['rows', 'picture'])('a large result of %s is refused whole, and counted', async (name) => {
  const { call, refusals } = await startTools({ [name]: { max_result_size: 100 } });
  const result = await call(name);
  expect(result).toMatchObject({ isError: true, content: [{ text: expect.stringMatching(/limit of 100/) }] });
  expect(result.structuredContent).toBeUndefined();
  expect(await refusals('max_result_size', name)).toBe(1);
});

test('without a policy, a large result comes whole and the list is one page', async () => {
  const { call, mcp } = await startTools({});
  expect(textOf(await call('echo', { text: 'x'.repeat(2 ** 20) }))).toHaveLength(2 ** 20);
  expect((await json(stateless(mcp, 'token-a', 'tools/list'))).result).not.toHaveProperty('nextCursor');
  expect((await json(stateless(mcp, 'token-a', 'tools/list', { cursor: 'junk' }))).error.code).toBe(-32602);
});

import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import {
  CreateMessageRequestSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema,
} from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { connect, WAYS } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { confirm, POEM, serveAsking, WRITE, YES } from './asking-fixture.ts';
import { call, CAN_ANSWER, MODERN, notification, peer, rpc } from './wire.ts';

const Age = z.object({ age: z.number().min(0), unit: z.string().default('years') });

describe.each(WAYS)('one method asks the official client over %s', (way) => {
  const answering = (elicit) => ({
    capabilities: CAN_ANSWER,
    prepare(client) {
      const on = (name, schema, handler) => client.setRequestHandler(way === '2026' ? name : schema, handler);
      on('elicitation/create', ElicitRequestSchema, ({ params }) => elicit(params));
      on('sampling/createMessage', CreateMessageRequestSchema, () => POEM);
      on('roots/list', ListRootsRequestSchema, () => ({ roots: [{ uri: 'file:///work' }] }));
    },
  });

  test('for a form, a visit, a sample and roots, with its side effect done once', async () => {
    let effects = 0;
    const { mcp } = await serveAsking(async (ctx) => {
      const ticket = await ctx.once('ticket', () => ({ number: ++effects, at: new Date(0) }));
      const [form, poem, roots] = await Promise.all([
        ctx.elicit({ message: 'Age?', schema: Age }),
        ctx.sample(WRITE),
        ctx.roots(),
      ]);
      const visit = await ctx.elicit({ message: 'Pay', url: 'https://example.test/pay' });
      return { ticket, at: typeof ticket.at, form, poem: poem.content, roots, visit };
    });
    const client = await connect(
      way,
      mcp,
      answering(({ url }) => (url ? { action: 'decline' } : { action: 'accept', content: { age: 7 } })),
    );
    expect((await client.callTool({ name: 'ask' })).structuredContent).toEqual({
      ticket: { number: 1, at: '1970-01-01T00:00:00.000Z' },
      at: 'string',
      form: { action: 'accept', content: { age: 7, unit: 'years' } },
      poem: POEM.content,
      roots: [{ uri: 'file:///work' }],
      visit: { action: 'decline' },
    });
    expect(effects).toBe(1);
  });

  test('from a prompt and from a resource', async () => {
    const client = await connect(
      way,
      (await serveAsking(confirm)).mcp,
      answering(() => YES),
    );
    expect((await client.getPrompt({ name: 'ask' })).messages[0].content.text).toBe('accept');
    expect((await client.readResource({ uri: 'ask://it' })).contents[0].text).toBe('accept');
  });
});

describe('before 2026-07-28', () => {
  const asked = async (mcp, revision = '2025-11-25', method = 'elicitation/create') => {
    const client = await peer(mcp, revision, CAN_ANSWER);
    const reply = client.start(call('ask'));
    return { client, reply, question: await reply.message(method) };
  };

  test('the clock stops while a question is open, and runs on afterwards', async () => {
    let answer;
    const method = async (ctx) => {
      answer = await confirm(ctx);
      await new Promise(() => undefined);
    };
    const { client, reply, question } = await asked(
      (await serveAsking(method, {}, { service: { timeout: 400 } })).mcp,
    );
    await sleep(450);
    await client.answer(question, YES);
    expect([(await reply.whole).said, answer]).toEqual(['The call timed out after 400 ms.', 'accept']);
  });

  test('a question that gets no answer is withdrawn at its own limit', async () => {
    const { reply, question } = await asked((await serveAsking(confirm, { ask_timeout: 30 })).mcp);
    expect((await reply.whole).said).toBe('No answer came within 30 ms.');
    expect((await reply.message('notifications/cancelled')).params).toEqual({ requestId: question.id });
  });

  test('cancelling the call withdraws its question', async () => {
    const { client, reply } = await asked((await serveAsking(confirm)).mcp);
    await client.send(notification('notifications/cancelled', { requestId: 1 }));
    expect((await reply.whole).messages.map(({ method }) => method)).toEqual([
      'elicitation/create',
      'notifications/cancelled',
    ]);
  });

  test('an answer counts from the session that was asked, even after its stream has dropped', async () => {
    const { mcp } = await serveAsking(confirm);
    const { client, reply, question } = await asked(mcp);
    reply.drop();
    await (await peer(mcp)).answer(question, YES);
    await client.answer({ id: String(question.id) }, { action: 'decline' });
    const resumed = await client.get({ 'last-event-id': reply.events.at(-1).id });
    expect((await resumed.whole).said).toBe('decline');
  });

  test.each([
    [{ error: { code: -1, message: 'Not now' } }, /refused elicitation\/create: "Not now"/],
    [{ result: { action: 'accept', content: { age: -1 } } }, /not valid: .*age/],
    [{ result: { action: 'ok' } }, /action must be/],
  ])('the response %j fails the question', async (response, expected) => {
    const { client, reply, question } = await asked(
      (await serveAsking((ctx) => ctx.elicit({ message: 'Age?', schema: Age }))).mcp,
    );
    await client.send({ jsonrpc: '2.0', id: question.id, ...response });
    expect((await reply.whole).said).toMatch(expected);
  });

  test('a sampling request is written as the revision can parse it', async () => {
    const content = [WRITE.messages[0].content, { type: 'audio', data: 'd2F2', mimeType: 'audio/wav' }];
    const request = {
      maxTokens: 9,
      includeContext: 'thisServer',
      messages: [{ role: 'user', content }],
    } as any;
    const { mcp } = await serveAsking(
      (ctx) => ctx.sample(request),
      {},
      { server: { max_close_wait_time: 200 } },
    );
    const sent = async (revision) => (await asked(mcp, revision, 'sampling/createMessage')).question.params;
    expect(await sent('2025-11-25')).toEqual({ maxTokens: 9, messages: request.messages });
    expect(await sent('2025-06-18')).toEqual({
      ...request,
      messages: content.map((block) => ({ role: 'user', content: block })),
    });
    expect((await (await peer(mcp, '2024-11-05', CAN_ANSWER)).call('ask')).said).toContain(
      'audio content in sampling',
    );
  });

  test('a client that cannot be reached is not waited for', async () => {
    const client = await peer((await serveAsking(confirm)).mcp, '2025-11-25', CAN_ANSWER);
    expect((await client.send(call('ask'), { accept: 'application/json' })).said).toContain(
      'must accept text/event-stream',
    );
    const { mcp } = await serveAsking(confirm, { sessions: { enabled: false } });
    expect((await (await peer(mcp, '2025-11-25', CAN_ANSWER)).call('ask')).said).toContain(
      'sessions turned off',
    );
    expect((await (await peer(mcp, MODERN, CAN_ANSWER)).call('ask')).result.resultType).toBe(
      'input_required',
    );
  });
});

describe('a client without the capability', () => {
  const visit = (ctx) => ctx.elicit({ message: 'Go', url: 'https://example.test' });
  test.each([
    [{ elicitation: {} }, {}, confirm],
    [{ elicitation: { form: {} } }, { elicitation: { url: {} } }, confirm],
    [{ elicitation: { url: {} } }, { elicitation: {} }, visit],
    [{ sampling: {} }, {}, (ctx) => ctx.sample(WRITE)],
    [{ sampling: { tools: {} } }, { sampling: {} }, (ctx) => ctx.sample({ ...WRITE, tools: [] })],
    [{ roots: {} }, {}, (ctx) => ctx.roots()],
  ])(
    '%j gets -32021 in 2026-07-28, and a tool error before',
    async (requiredCapabilities, declared, method) => {
      const { mcp } = await serveAsking(method);
      const refused = await (await peer(mcp, MODERN, declared)).call('ask');
      expect([refused.status, refused.error.code, refused.error.data]).toEqual([
        400,
        -32021,
        { requiredCapabilities },
      ]);
      const failed = await (await peer(mcp, '2025-11-25', declared)).call('ask');
      expect([failed.messages.length, failed.result.isError, failed.said]).toEqual([
        1,
        true,
        expect.stringContaining('has not declared'),
      ]);
    },
  );

  test.each(['2025-03-26', MODERN])('in %s can be caught, for a fallback', async (revision) => {
    const { mcp } = await serveAsking((ctx) => confirm(ctx).catch(() => 'fallback'));
    const declared = revision === MODERN ? {} : CAN_ANSWER;
    expect((await (await peer(mcp, revision, declared)).call('ask')).said).toBe('fallback');
  });
});

describe.each(['2025-11-25', MODERN])('in %s a question fails at once, and the log says why,', (revision) => {
  test('inside once', async () => {
    const { mcp, logText } = await serveAsking((ctx) =>
      ctx.once('step', () => sleep(1).then(() => confirm(ctx))),
    );
    expect((await (await peer(mcp, revision, CAN_ANSWER)).call('ask')).said).toMatch(/^Internal error/);
    await until(() => logText().includes('cannot be asked inside ctx.once'));
  });

  test('in a filter or a completer', async () => {
    const register = (service) =>
      service.filter((ctx, request, next) => (ctx.name === 'other' ? confirm(ctx) : next(request)));
    const { mcp, logText } = await serveAsking(confirm, {}, { register });
    const client = await peer(mcp, revision, CAN_ANSWER);
    expect((await client.call('other')).said).toMatch(/^Internal error/);
    const completion = rpc('completion/complete', {
      ref: { type: 'ref/prompt', name: 'ask' },
      argument: { name: 'word' },
    });
    expect((await client.send(completion)).error.code).toBe(-32603);
    await until(() => logText().includes('not in a filter or a completer'));
  });
});

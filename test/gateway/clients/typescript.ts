// The official TypeScript clients as a Driver: SDK 1.x for `legacy`, and client 2.x at 2026-07-28 for `auto`.
import { Client, LOG_LEVEL_META_KEY, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { Client as Client1 } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport as Streamable1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import {
  CreateMessageRequestSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema,
} from '@modelcontextprotocol/sdk/types.js';
import type { Driver, Outcome, Step, Target } from '../../interop/mcp-clients/drivers.ts';
import { until } from '../../support/until.ts';

const INFO = { name: 'typescript', version: '1' };
const capabilities = { elicitation: {}, sampling: {}, roots: {} };

function transportOf({ transport, era, url }: Target) {
  if (transport === 'sse') return new SSEClientTransport(new URL(url));
  if (transport === 'http')
    return new (era === 'auto' ? StreamableHTTPClientTransport : Streamable1)(new URL(url));
  const [command, ...args] = JSON.parse(url);
  return new StdioClientTransport({ command, args, stderr: 'ignore' });
}

export const typescript: Driver = async (target, steps) => {
  const modern = target.era === 'auto';
  const client: any = modern
    ? new Client(INFO, { capabilities, versionNegotiation: { mode: { pin: '2026-07-28' } } })
    : new Client1(INFO, { capabilities });
  const outcomes: Outcome[] = [];
  const heard = new Set<string>();
  let complaints = '';
  let controller: AbortController;

  const answer = (schema: any, respond: (params: any) => object) =>
    client.setRequestHandler(modern ? schema.shape.method.value : schema, ({ params }) => respond(params));
  answer(ElicitRequestSchema, ({ message }) => ({
    action: 'accept',
    content: steps[outcomes.length - 1].answers[message],
  }));
  answer(CreateMessageRequestSchema, ({ messages }) => ({
    role: 'assistant',
    model: 'parrot',
    content: { type: 'text', text: `You said: ${messages[0].content.text}` },
  }));
  answer(ListRootsRequestSchema, () => ({ roots: [{ uri: 'file:///projects/tea', name: 'tea' }] }));
  // The clients' own handler drops progress that is read together with its result.
  client.removeNotificationHandler('notifications/progress');
  client.fallbackNotificationHandler = async ({ method, params }) => {
    heard.add(method);
    if (method === 'notifications/message') outcomes.at(-1)?.logs.push(params.data);
    if (method !== 'notifications/progress') return;
    outcomes[params.progressToken].progress.push(params.progress);
    if (steps[params.progressToken].cancel) controller.abort();
  };
  client.onerror = (error: Error) => void (complaints += `${error.message}\n`);

  async function perform({ method, params }: Step): Promise<unknown> {
    switch (method) {
      case 'tools/list':
        return client.listTools();
      case 'tools/call': {
        const { signal } = (controller = new AbortController());
        const _meta = { progressToken: outcomes.length - 1, ...(modern && { [LOG_LEVEL_META_KEY]: 'info' }) };
        return client.callTool({ ...params, _meta }, ...(modern ? [] : [undefined]), { signal });
      }
      case 'resources/list':
        return client.listResources();
      case 'resources/templates/list':
        return client.listResourceTemplates();
      case 'resources/read':
        return client.readResource(params);
      case 'prompts/list':
        return client.listPrompts();
      case 'prompts/get':
        return client.getPrompt(params);
      case 'completion/complete':
        return client.complete(params);
      case 'logging/setLevel':
        return modern ? {} : client.setLoggingLevel('info');
      case 'resources/subscribe':
        await (modern
          ? client.listen({ resourceSubscriptions: [params.uri] })
          : client.subscribeResource(params));
        return {};
      case 'listen':
        if (modern) await client.listen({ toolsListChanged: true });
        heard.delete('notifications/tools/list_changed');
        return {};
      case 'hear':
        await until(() => heard.has(params.name));
        return {};
    }
    throw new Error(`No way to send ${method}`);
  }

  await client.connect(transportOf(target));
  for (const step of steps) {
    const outcome: Outcome = { progress: [], logs: [] };
    outcomes.push(outcome);
    await perform(step).then(
      (result) => (outcome.result = JSON.parse(JSON.stringify(result))),
      (error) => (outcome.error = error.message),
    );
  }
  const report = { outcomes, complaints };
  await client.close();
  return report;
};

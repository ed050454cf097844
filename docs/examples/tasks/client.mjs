// docs/examples/tasks/client.mjs
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';

const client = new Client({ name: 'example', version: '1' }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, () => ({ action: 'accept', content: {} }));
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));

const call = { name: 'rebuild', arguments: { shards: 2 } };
const options = { task: {}, timeout: 30 * 60_000 };
for await (const step of client.experimental.tasks.callToolStream(call, undefined, options))
  console.log(step.task?.status ?? step.result?.structuredContent ?? step.error);
await client.close();

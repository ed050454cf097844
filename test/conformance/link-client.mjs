// The suite's client under test: a gateway in front of the scenario's server, and a caller that uses all that it lists.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { createServer } from 'mcp-berth';

const server = await createServer({
  conf: `${import.meta.dirname}/gateway.yaml`,
  env: { UPSTREAM: process.argv.at(-1) },
});
await server.serve({ signals: false });

const client = new Client(
  { name: 'caller', version: '1' },
  {
    capabilities: { elicitation: { form: { applyDefaults: true } }, sampling: {}, roots: {} },
    versionNegotiation: { mode: 'auto' },
  },
);
client.setRequestHandler('elicitation/create', ({ params }) => ({
  action: 'accept',
  content: 'confirmed' in params.requestedSchema.properties ? { confirmed: true } : {},
}));
const url = new URL('/mcp', server.service('trpc.berth.conformance.Gateway').url);
await client.connect(new StreamableHTTPClientTransport(url));

const { tools } = await client.listTools();
const ARGUMENTS = {
  add_numbers: { a: 2, b: 3 },
  valid_tool: { region: 'north' },
  json_schema_echo: { schema: tools[0]?.inputSchema },
};
const { toolCalls = tools.map(({ name }) => ({ name, arguments: ARGUMENTS[name] ?? {} })) } = JSON.parse(
  process.env.MCP_CONFORMANCE_CONTEXT ?? '{}',
);
// Some mock servers list a tool and cannot run it. The scenario's checks say whether a call was needed.
for (const call of toolCalls) await client.callTool(call).catch(console.error);
for (const { uri } of (await client.listResources()).resources) await client.readResource({ uri });
for (const { name } of (await client.listPrompts()).prompts) await client.getPrompt({ name });

await client.close();
await server.close();

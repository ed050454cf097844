// Stands for somebody else's server: the official SDK over stdio, with no authentication, limits or logs.
import { McpServer } from '@modelcontextprotocol/server';
import { StdioServerTransport } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';

const notes = new Map([['welcome', 'Hello.']]);
const title = z.string();
const text = (value) => ({ content: [{ type: 'text', text: value }] });
const annotations = { readOnlyHint: true };

const server = new McpServer({ name: 'notes', version: '1.0.0' });
server.registerTool('list', { description: 'List the titles of the notes', annotations }, () =>
  text(JSON.stringify([...notes.keys()])),
);
server.registerTool(
  'read',
  { description: 'Read a note', inputSchema: z.object({ title }), annotations },
  (args) => text(notes.get(args.title) ?? ''),
);
server.registerTool(
  'write',
  { description: 'Write a note', inputSchema: z.object({ title, body: z.string() }) },
  (args) => {
    notes.set(args.title, args.body);
    return text('Saved.');
  },
);
server.registerTool('erase_all', { description: 'Erase every note' }, () => {
  notes.clear();
  return text('Erased.');
});
server.registerPrompt('tidy', { description: 'Tidy a note', argsSchema: z.object({ title }) }, (args) => ({
  messages: [{ role: 'user', content: { type: 'text', text: `Tidy this: ${notes.get(args.title)}` } }],
}));
await server.connect(new StdioServerTransport());

import { createInterface } from 'node:readline/promises';
import type { ContentBlock } from '@modelcontextprotocol/server';
import { RpcError } from '../../errors/rpc-error.ts';
import { chooseFrom } from '../../errors/suggest.ts';
import type { ElicitReply, LocalClientOptions, RequestOptions } from '../../mcp/local-client.ts';
import { isObject, parseJson } from '../../codec/json.ts';
import { NOTICE_KEY } from '../../method/trim-lists.ts';
import { Refusal, UsageError } from '../command-table.ts';
import { withLocalClient, type LocalOptions } from '../local-session.ts';

interface CallOptions extends LocalOptions {
  args?: string;
  answer?: string;
  json?: boolean;
}

const INTERRUPTED = 130;
const UNKNOWN_TOOL = -32602;

export async function callCommand(options: CallOptions, tool: string): Promise<number> {
  const args = objectOf('--args', options.args ?? '{}');
  const answer = options.answer === undefined ? undefined : objectOf('--answer', options.answer);
  const elicit: LocalClientOptions['elicit'] = (question) => {
    console.error(`? ${question.message}${question.url ? `\n  ${question.url}` : ''}`);
    if (answer) return { action: 'accept', content: answer };
    if (process.stdin.isTTY)
      return askInTerminal(Object.keys((question.requestedSchema?.['properties'] ?? {}) as object));
    console.error('  Cancelled, since there is no terminal. Accept with --answer JSON.');
    return { action: 'cancel' };
  };
  const interrupt = new AbortController();
  let code = 0;

  await withLocalClient(options, { elicit }, async (client, missing) => {
    process.once('SIGINT', () => interrupt.abort());
    try {
      const { text, ...result } = await client.callTool(tool, args, { onProgress, signal: interrupt.signal });
      if (result.isError) code = 1;
      if (options.json) return JSON.stringify(result, null, 2);
      if (result.isError) throw new RpcError(1, text);
      const { content, structuredContent } = result;
      const parts = content.map(show);
      if (structuredContent === undefined) return parts.join('\n');
      // The data may be wrapped or have the notice of trimming, and its copy has neither.
      const { [NOTICE_KEY]: _, ...bare } = Object(structuredContent) as Record<string, unknown>;
      const forms = [structuredContent, bare['result'], ...(isObject(structuredContent) ? [bare] : [])];
      const hasCopy = forms.some((form) =>
        parts.some((part) => part === form || part === JSON.stringify(form)),
      );
      const data = JSON.stringify(structuredContent, null, 2);
      if (!hasCopy) return [...parts, data].join('\n');
      return parts.length === 1 && typeof structuredContent === 'object' ? data : parts.join('\n');
    } catch (error) {
      if ((error as RpcError).code === UNKNOWN_TOOL) {
        const names = [...(await client.listTools()), ...(await client.unlistedTools())].map(
          ({ name }) => name,
        );
        if (!names.includes(tool)) {
          if (missing().length > 0)
            throw new Refusal([`berth: no tool is named "${tool}" now.`, ...missing()].join('\n'));
          throw new UsageError(`no tool is named "${tool}". ${chooseFrom(tool, names)}`);
        }
      }
      code = interrupt.signal.aborted ? INTERRUPTED : 1;
      console.error(interrupt.signal.aborted ? 'Cancelled.' : `${tool} failed: ${(error as Error).message}`);
      return '';
    }
  });
  return code;
}

const onProgress: RequestOptions['onProgress'] = ({ progress, total, message = '' }) =>
  console.error(`[${progress}${total === undefined ? '' : `/${total}`}] ${message}`.trimEnd());

function objectOf(flag: string, text: string): Record<string, unknown> {
  try {
    const value = parseJson(text);
    if (isObject(value)) return value;
  } catch {
    // Reported below.
  }
  throw new UsageError(`${flag} takes a JSON object, such as '{"id": "7"}'.`);
}

/** Each field is sent as text, which the server converts by the question's schema. */
async function askInTerminal(fields: string[]): Promise<ElicitReply> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  try {
    const content: Record<string, string> = {};
    for (const field of fields) {
      const typed = await terminal.question(`  ${field}: `);
      if (typed !== '') content[field] = typed;
    }
    return /^y/i.test(await terminal.question('  Accept? [y/N] '))
      ? { action: 'accept', content }
      : { action: 'decline' };
  } finally {
    terminal.close();
  }
}

function show(block: ContentBlock): string {
  if (block.type === 'text') return block.text;
  if (block.type === 'resource_link') return `[link ${block.uri}]`;
  if (block.type === 'resource')
    return 'text' in block.resource ? block.resource.text : `[resource ${block.resource.uri}]`;
  return `[${block.mimeType}, ${Buffer.byteLength(block.data, 'base64')} bytes]`;
}

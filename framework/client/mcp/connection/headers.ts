// Streamable HTTP in 2026-07-28 mirrors a request's method, its name and some arguments in headers.
import type { Tool } from '@modelcontextprotocol/server';
import type { JsonSchema } from '../../../schema/schema.ts';
import {
  encodeHeaderValue,
  headerParams,
  mirroredHeaders,
  type HeaderParam,
} from '../../../transport/mcp/header-params.ts';
import type { Params } from '../../../transport/mcp/messages.ts';
import { fetchLists } from '../lists.ts';
import { UpstreamError } from '../upstream.ts';
import type { Flight } from './calls.ts';
import type { LiveConnection } from './live-connection.ts';

const MISMATCH = -32020;
const MAX_RELISTED = 1000;
const NAMED_BY: Readonly<Record<string, string>> = {
  'tools/call': 'name',
  'prompts/get': 'name',
  'resources/read': 'uri',
  'tasks/get': 'taskId',
  'tasks/update': 'taskId',
  'tasks/cancel': 'taskId',
};
const mirrored = new WeakMap<Tool, readonly HeaderParam[]>();

export class Mirroring {
  /** Tools as they were listed after a call's headers were refused, with the definition that had been wrong. */
  readonly #relisted = new Map<unknown, { tool: Tool; wrong: Tool | undefined }>();

  constructor(
    private readonly sender: LiveConnection,
    private readonly toolsChanged: () => void,
  ) {}

  /** Headers that do not fit are refused before the tool runs. It is then listed again, and called if they now differ. */
  async send(id: number, flight: Flight, params: Params): Promise<Params> {
    const { sender } = this;
    const { method, tool: known } = flight.request;
    if (method !== 'tools/call') return sender.send(id, flight, method, params, headersOf(method, params));
    const name = params['name'];
    const relisted = this.#relisted.get(name);
    const headers = headersOf(method, params, relisted && relisted.wrong === known ? relisted.tool : known);
    try {
      return await sender.send(id, flight, method, params, headers);
    } catch (error) {
      if (!(error instanceof UpstreamError) || error.jsonRpcCode !== MISMATCH) throw error;
      const _meta = { ...(params['_meta'] as Params), progressToken: undefined };
      const lists = await fetchLists(
        (list, page) =>
          sender.send(sender.rpc.nextId(), flight, list, { ...page, _meta }, headersOf(list, page)),
        { only: ['tools'] },
      ).catch(() => undefined);
      const tool = lists?.tools.find((listed) => listed.name === name);
      const corrected = headersOf(method, params, tool);
      if (tool === undefined || JSON.stringify(corrected) === JSON.stringify(headers)) throw error;
      if (known) this.toolsChanged();
      if (this.#relisted.size >= MAX_RELISTED) this.#relisted.clear();
      this.#relisted.set(name, { tool, wrong: known });
      return sender.send(sender.rpc.nextId(), flight, method, params, corrected);
    }
  }
}

function headersOf(method: string, params: Params, tool?: Tool): Record<string, string> {
  const headers = tool ? mirroredHeaders(mirroredOf(tool), params['arguments']) : {};
  headers['mcp-method'] = method;
  const name = params[NAMED_BY[method] ?? ''];
  if (typeof name === 'string') headers['mcp-name'] = encodeHeaderValue(name);
  return headers;
}

function mirroredOf(tool: Tool): readonly HeaderParam[] {
  let params = mirrored.get(tool);
  if (params !== undefined) return params;
  try {
    params = headerParams(tool.inputSchema as JsonSchema);
  } catch {
    // No header can be built from an invalid annotation. An upstream that needs one refuses the call.
    params = [];
  }
  mirrored.set(tool, params);
  return params;
}

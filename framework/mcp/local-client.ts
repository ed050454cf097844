import type { IncomingHttpHeaders } from 'node:http';
import type { CallToolResult, GetPromptResult, ReadResourceResult, Tool } from '@modelcontextprotocol/server';
import { makeCaller, type Caller } from '../auth/caller.ts';
import { hasScopes, scopeError } from '../auth/refusal.ts';
import { RpcError } from '../errors/rpc-error.ts';
import type { TaskOptions } from '../method/definition.ts';
import type { ServedMethod } from '../method/served-method.ts';
import type { Endpoint } from './endpoint.ts';
import { APPS_EXTENSION } from '../transport/mcp/apps.ts';
import { parseMessages, requestText } from '../transport/mcp/messages.ts';
import { META, REVISIONS, STATELESS, TASKS_EXTENSION } from '../transport/mcp/revisions.ts';
import { isCallTool } from './search/names.ts';
import { McpConnection } from './transports/connection.ts';

type Json = Record<string, any>;

export interface LocalClientOptions {
  /** Defaults to the newest that the service speaks. */
  revision?: string;
  /** Who the methods see as `ctx.caller`, and what they see as `ctx.headers`. */
  caller?: Caller;
  headers?: IncomingHttpHeaders;
  /** Answers `ctx.elicit`. Without it, the client declares that it cannot be asked. So it is for the next two. */
  elicit?: (question: {
    message: string;
    requestedSchema?: Json;
    url?: string;
  }) => ElicitReply | Promise<ElicitReply>;
  /** Answers `ctx.sample` with the model's text. */
  sample?: (request: Json) => string | Promise<string>;
  roots?: readonly { uri: string; name?: string }[];
  /** False makes it a client without tasks. */
  tasks?: boolean;
}

export interface ElicitReply {
  action: 'accept' | 'decline' | 'cancel';
  content?: Record<string, unknown>;
}

export interface RequestOptions {
  onProgress?: (progress: { progress: number; total?: number; message?: string }) => void;
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

interface Pending extends RequestOptions {
  resolve(result: Json): void;
  reject(error: unknown): void;
}

/** A method whose question differs on every run would otherwise be asked for ever. */
const MAX_ROUNDS = 20;

/**
 * An MCP client inside the server's process. Its messages take the same path as those of stdio.
 * If the service enforces scopes, its caller meets them as one with a token does.
 */
export class LocalClient {
  readonly #connection: McpConnection;
  readonly #caller: Caller | undefined;
  readonly #revision: string;
  readonly #capabilities: object;
  readonly #pending = new Map<number, Pending>();
  #handshake: Promise<unknown> | undefined;
  #lastId = 0;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly options: LocalClientOptions,
  ) {
    const { caller, elicit, sample, roots } = options;
    const { auth } = endpoint.service.generation;
    // A copy, since an authenticated caller is frozen.
    this.#caller = auth && caller ? makeCaller(auth.config, structuredClone(caller)) : caller;
    this.#revision = options.revision ?? endpoint.revisions[0]!.name;
    this.#capabilities = {
      elicitation: elicit && { form: {}, url: {} },
      sampling: sample && {},
      roots: roots && {},
    };
    const send = (text: string): void => this.#receive(JSON.parse(text) as Json);
    this.#connection = new McpConnection(endpoint, 'stdio', { congested: false, send });
  }

  async listTools(): Promise<Tool[]> {
    const tools: Tool[] = [];
    let cursor: unknown;
    do {
      const page = await this.request('tools/list', { cursor });
      tools.push(...(page['tools'] as Tool[]));
      cursor = page['nextCursor'];
    } while (cursor !== undefined);
    return tools;
  }

  /** The tools that the caller may call and that `mcp.search` keeps out of the list. */
  async unlistedTools(): Promise<Tool[]> {
    const { search } = this.endpoint.catalog;
    const revision = REVISIONS.get(this.#revision) ?? STATELESS;
    return (search?.unlisted(await this.#ownTools(), revision, this.#caller) ?? []) as Tool[];
  }

  /** The tools that may run as tasks, by name. The lists of most revisions do not tell. */
  async taskTools(): Promise<Map<string, TaskOptions>> {
    const { catalog, tasks } = this.endpoint;
    const tools = tasks ? [...catalog.methods.ofKind('tool'), ...(await this.#ownTools())] : [];
    return new Map(tools.flatMap(({ name, rules }) => (rules.task ? [[name, rules.task]] : [])));
  }

  async #ownTools(): Promise<ServedMethod<'tool'>[]> {
    const { catalog, service } = this.endpoint;
    const caller = this.#caller;
    const incoming = service.receive({ caller, peer: 'local' });
    return (await catalog.ownTools({ caller, incoming, signal: new AbortController().signal })).tools;
  }

  /** It waits for the end of a task. A tool's own failure is a result with `isError`. `text` is its text blocks, joined. */
  async callTool(
    name: string,
    args: unknown = {},
    options: RequestOptions = {},
  ): Promise<CallToolResult & { text: string }> {
    const params = { name, arguments: args };
    const result = (await (this.endpoint.tasks
      ? this.#callToEnd(params, options)
      : this.request('tools/call', params, options))) as CallToolResult;
    return {
      ...result,
      text: result.content.flatMap((block) => (block.type === 'text' ? [block.text] : [])).join('\n'),
    };
  }

  async #callToEnd(params: Json, options: RequestOptions): Promise<Json> {
    const { name, arguments: args } = params;
    const asksForTask =
      this.options.tasks !== false &&
      REVISIONS.get(this.#revision)?.coreTasks &&
      (await this.taskTools()).has(isCallTool(name) ? args?.name : name);
    const { callToEnd } = await import('./tasks/local-call.ts');
    return callToEnd(
      { client: this, records: this.endpoint.tasks!.records, answer: (question) => this.#answer(question) },
      asksForTask ? { ...params, task: {} } : params,
      options,
    );
  }

  readResource(uri: string, options?: RequestOptions): Promise<ReadResourceResult> {
    return this.request('resources/read', { uri }, options) as Promise<ReadResourceResult>;
  }

  getPrompt(
    name: string,
    args: Record<string, string> = {},
    options?: RequestOptions,
  ): Promise<GetPromptResult> {
    return this.request('prompts/get', { name, arguments: args }, options) as Promise<GetPromptResult>;
  }

  /** Any MCP request. A task's handle is returned as it is. A JSON-RPC error rejects as an `RpcError` with that code. */
  async request(method: string, params: Json = {}, options: RequestOptions = {}): Promise<Json> {
    const needed = this.endpoint.service.generation.auth?.config.scopes ?? [];
    if (!hasScopes(this.#caller, needed)) throw scopeError(needed, this.#caller?.scopes ?? []);
    // Its user is the author of the tools, who wants to see the app-only ones too.
    const showsApps = this.endpoint.catalog.offersApps && REVISIONS.get(this.#revision)?.listMeta;
    const capabilities = { ...this.#capabilities, extensions: showsApps ? APPS_EXTENSION : undefined };
    if (this.#revision < STATELESS.name) {
      const clientInfo = { name: 'berth', version: '0' };
      this.#handshake ??= this.#exchange(
        'initialize',
        { protocolVersion: this.#revision, capabilities, clientInfo },
        {},
      );
      await this.#handshake;
      return this.#exchange(method, params, options);
    }
    const hasTasks = this.endpoint.tasks !== undefined && this.options.tasks !== false;
    const _meta = {
      [META.version]: this.#revision,
      [META.capabilities]: hasTasks
        ? { ...capabilities, extensions: { ...capabilities.extensions, [TASKS_EXTENSION]: {} } }
        : capabilities,
      ...(params['_meta'] as object),
    };
    let resumed = {};
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const { resultType, ...result } = await this.#exchange(
        method,
        { ...params, ...resumed, _meta },
        options,
      );
      if (resultType !== 'input_required') return result;
      const inputResponses: Json = {};
      for (const [key, question] of Object.entries(result['inputRequests'] as Json)) {
        inputResponses[key] = await this.#answer(question as Json);
      }
      resumed = { inputResponses, requestState: result['requestState'] as string };
    }
    throw new Error(
      `The method still asks after ${MAX_ROUNDS} rounds. An answer does not fit its schema, or the question changes on each run.`,
    );
  }

  #exchange(method: string, params: Json, { onProgress, signal }: RequestOptions): Promise<Json> {
    signal?.throwIfAborted();
    const id = ++this.#lastId;
    const cancel = (): void => {
      this.#send(requestText('notifications/cancelled', { requestId: id }));
      this.#pending.get(id)?.reject(signal!.reason);
    };
    signal?.addEventListener('abort', cancel);
    return new Promise<Json>((resolve, reject) => {
      this.#pending.set(id, { resolve, reject, onProgress });
      const _meta = { ...(params['_meta'] as object), progressToken: onProgress && id };
      this.#send(requestText(method, { ...params, _meta }, id));
    }).finally(() => {
      this.#pending.delete(id);
      signal?.removeEventListener('abort', cancel);
    });
  }

  #send(text: string): void {
    const { headers } = this.options;
    const incoming = this.endpoint.service.receive({ caller: this.#caller, headers, peer: 'local' });
    this.#connection.receive(parseMessages(text, 1), incoming);
  }

  #receive(message: Json): void {
    const { id, method, params, result, error } = message as {
      id?: number;
      method?: string;
      params: Json;
      result: Json;
      error?: Json;
    };
    if (method === 'notifications/progress') {
      const { progressToken, ...progress } = params as { progressToken: number; progress: number };
      // Deferred, so that a listener runs neither inside the method nor into its catch.
      const listener = this.#pending.get(progressToken)?.onProgress;
      queueMicrotask(() => listener?.(progress));
    } else if (method !== undefined && id !== undefined) {
      void this.#answer(message)
        .then(
          (answer) => ({ result: answer }),
          (thrown: unknown) => ({ error: { code: -32603, message: String(thrown) } }),
        )
        .then((outcome) => this.#send(JSON.stringify({ jsonrpc: '2.0', id, ...outcome })));
    } else if (error)
      this.#pending.get(id!)?.reject(new RpcError(error['code'] as number, error['message'] as string));
    else this.#pending.get(id!)?.resolve(result);
  }

  async #answer({ method, params }: Json): Promise<object> {
    const { elicit, sample, roots } = this.options;
    if (method === 'elicitation/create') return elicit!(params as { message: string });
    if (method === 'roots/list') return { roots };
    return {
      role: 'assistant',
      model: 'test',
      content: { type: 'text', text: await sample!(params as Json) },
    };
  }
}

// What a filter gets and returns for each MCP method.
import type {
  CallToolResult,
  CompleteRequestParams,
  CompleteResult,
  DiscoverResult,
  GetPromptRequestParams,
  GetPromptResult,
  InitializeRequestParams,
  InitializeResult,
  ListPromptsResult,
  ListResourcesResult,
  ListResourceTemplatesResult,
  ListToolsResult,
  PaginatedRequestParams,
  ReadResourceRequestParams,
  ReadResourceResult,
  SetLevelRequestParams,
  SubscribeRequestParams,
  SubscriptionsListenRequestParams,
} from '@modelcontextprotocol/server';

/** What `next()` gives in place of a result when a question has ended a 2026-07-28 round. */
export class InputRequired {
  constructor(
    readonly inputRequests: Record<string, { method: string; params: object }>,
    readonly requestState: string,
  ) {}
}

interface Pair<Request, Result> {
  request: Request;
  result: Result;
}

type Empty = Record<string, unknown>;
type NamedTask = { taskId: string };
/** Its other members depend on the revision. */
type ShownTask = NamedTask & { status: string; statusMessage?: string; [member: string]: unknown };

/** By MCP method: the `request` that a filter gets, and the `result` of `next()`. No request has been checked yet. */
export interface McpCalls {
  /** The tool's arguments, and what it returned. */
  'tools/call': Pair<Record<string, unknown>, unknown>;
  'tools/list': Pair<PaginatedRequestParams, ListToolsResult>;
  'prompts/get': Pair<GetPromptRequestParams, GetPromptResult | InputRequired>;
  'prompts/list': Pair<PaginatedRequestParams, ListPromptsResult>;
  'resources/read': Pair<ReadResourceRequestParams, ReadResourceResult | InputRequired>;
  'resources/list': Pair<PaginatedRequestParams, ListResourcesResult>;
  'resources/templates/list': Pair<PaginatedRequestParams, ListResourceTemplatesResult>;
  'resources/subscribe': Pair<SubscribeRequestParams, Empty>;
  'resources/unsubscribe': Pair<SubscribeRequestParams, Empty>;
  'subscriptions/listen': Pair<SubscriptionsListenRequestParams, Empty>;
  'tasks/get': Pair<NamedTask, ShownTask>;
  'tasks/update': Pair<NamedTask & { inputResponses: Record<string, unknown> }, Empty>;
  /** The result is the task in 2025-11-25, and empty in 2026-07-28. */
  'tasks/cancel': Pair<NamedTask, Partial<ShownTask>>;
  'tasks/result': Pair<NamedTask, CallToolResult>;
  'tasks/list': Pair<PaginatedRequestParams, { tasks: ShownTask[]; nextCursor?: string }>;
  'completion/complete': Pair<CompleteRequestParams, CompleteResult>;
  'logging/setLevel': Pair<SetLevelRequestParams, Empty>;
  'server/discover': Pair<Empty, DiscoverResult>;
  initialize: Pair<InitializeRequestParams, InitializeResult>;
  ping: Pair<Empty, Empty>;
}

export const MCP_METHODS: readonly (keyof McpCalls)[] = [
  'tools/call',
  'tools/list',
  'prompts/get',
  'prompts/list',
  'resources/read',
  'resources/list',
  'resources/templates/list',
  'resources/subscribe',
  'resources/unsubscribe',
  'subscriptions/listen',
  'tasks/get',
  'tasks/update',
  'tasks/cancel',
  'tasks/result',
  'tasks/list',
  'completion/complete',
  'logging/setLevel',
  'server/discover',
  'initialize',
  'ping',
];

// A served call that is one request to an upstream, with its result or error in the form that our client needs.
import type { ContentBlock } from '@modelcontextprotocol/server';
import type { Context, Conversation } from '../../call/context.ts';
import { servedBy } from '../../client/client-call.ts';
import { passages, URL_REQUIRED, type Passage } from '../../client/mcp/rounds.ts';
import { UpstreamError, type Upstream } from '../../client/mcp/upstream.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError, messageOf, type RpcError } from '../../errors/rpc-error.ts';
import { relayedContent } from '../../method/content.ts';
import { FailedResult, RelayedPrompt } from '../../method/returned.ts';
import { withNumbersOf } from '../../schema/numbers.ts';
import { invalidParams, McpError } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { ASSUMED, REVISIONS, type Revision } from '../../transport/mcp/revisions.ts';
import { withOwnUris } from './resources-links.ts';

const MISSING_CAPABILITY = -32021;
/** About the message, headers, version, session or token that we sent. A client would take them to be about its own. */
const OF_CONNECTION: ReadonlySet<number> = new Set([-32700, -32600, -32020, -32022, -32001, 401, 403]);
/** The official SDKs refuse a session or a version with -32000, which is also many servers' code for any failure. */
const OF_CONNECTION_TEXT = /\bsession\b|protocol version|not initialized|unauthorized|forbidden/i;

/**
 * Resolves with what a definition's `run` returns: `Content` for a tool, and for a prompt what `prompts/get` takes. The
 * result of any other method is the upstream's own. It never settles if the upstream's question ends the served call.
 */
export async function relay(
  upstream: Upstream,
  ctx: Context,
  method: string,
  params: Params,
): Promise<unknown> {
  const call = servedBy(ctx);
  const conversation = call?.conversation;
  const revision = REVISIONS.get(ctx.client?.revision ?? '') ?? ASSUMED;
  const passage: Passage = { brought: undefined, needs: undefined };
  if (revision.stateless && conversation?.inMethod) {
    passage.brought = broughtFor(upstream, conversation);
    if (passage.brought) call!.hideMarked(passage.brought['inputResponses']);
    conversation.preventReplay();
  }
  let result: Params;
  passages.set(ctx, passage);
  try {
    result = await upstream.request(ctx, method, params);
  } catch (error) {
    throwIfLacking(conversation, error);
    throw error instanceof UpstreamError ? errorFor(error, upstream, ctx, method, revision) : error;
  } finally {
    passages.delete(ctx);
  }
  const { needs } = passage;
  if (needs)
    return conversation!.handOver(
      needs.questions,
      { upstream: upstream.name, state: needs.state },
      needs.meta,
    );
  // It holds what was meant for another call.
  if (result['resultType'] === 'input_required')
    throw new TypeError(
      `A client filter of ${upstream.name} returned an input_required result of an earlier request.`,
    );
  if (method !== 'tools/call' && method !== 'prompts/get') return result;
  result = withNumbersOf(result, withOwnUris(result, upstream.name, ctx));
  if (method === 'tools/call') return toolResult(result, upstream, conversation);
  if (!Array.isArray(result['messages']) || !result['messages'].every(isMessage))
    throw malformed(upstream, 'messages must be a list of { role, content }');
  return new RelayedPrompt(result);
}

function broughtFor({ name }: Upstream, { brought: { carried, answers } }: Conversation): Params | undefined {
  if (carried && carried.upstream !== name)
    throw invalidParams(
      'requestState was issued before this was served as it is now. Call again without it.',
    );
  if (carried === undefined && answers === undefined) return undefined;
  return { inputResponses: answers, requestState: carried?.state };
}

const isBlock = (block: unknown): block is ContentBlock =>
  isObject(block) &&
  typeof block['type'] === 'string' &&
  (block['type'] !== 'text' || typeof block['text'] === 'string');

const isMessage = (message: unknown): boolean => isObject(message) && isBlock(message['content']);

/** The blocks are checked in full as they are encoded. A null stands for a member that is absent. */
function toolResult(result: Params, upstream: Upstream, conversation: Conversation | undefined): unknown {
  const { content, structuredContent, isError, _meta } = result;
  const blocks = content ?? [];
  if (!Array.isArray(blocks) || !blocks.every(isBlock))
    throw malformed(upstream, 'content must be a list of content blocks');
  if (typeof (isError ?? false) !== 'boolean') throw malformed(upstream, 'isError must be true or false');
  const relayed = relayedContent(blocks, structuredContent, isObject(_meta) ? _meta : undefined, result);
  if (!isError) return relayed;
  const failure = new FailedResult(relayed);
  throwIfLacking(conversation, failure);
  throw failure;
}

/** A failure that repeats our refusal of a question was caused by it. Any other must reach the client as it is. */
function throwIfLacking(conversation: Conversation | undefined, failure: unknown): void {
  const lacked = conversation?.lacked;
  if (lacked && messageOf(failure).includes(lacked.message)) throw lacked;
}

function malformed({ name }: Upstream, problem: string): RpcError {
  return frameworkError(Code.ClientDecode, `${name} sent a malformed reply: ${problem}.`);
}

function errorFor(
  { jsonRpcCode: code, message, data }: UpstreamError,
  { name }: Upstream,
  ctx: Context,
  method: string,
  revision: Revision,
): RpcError {
  if (code === MISSING_CAPABILITY) {
    const required = isObject(data) ? data['requiredCapabilities'] : undefined;
    const lacks = !isDeclared(required, ctx.client?.capabilities);
    if (lacks && revision.stateless) return new McpError(Code.Validation, code, message, 400, data);
    const what = isObject(required) ? pathsOf(required).join(' and ').slice(0, 200) : 'a capability';
    const cause = lacks ? 'the client has not declared' : 'the gateway does not relay for it';
    return frameworkError(Code.Validation, `${name} needs ${what}, which ${cause}.`);
  }
  if (OF_CONNECTION.has(code) || (code === -32000 && OF_CONNECTION_TEXT.test(message)))
    return frameworkError(Code.System, `${name} failed the gateway's request with error ${code}: ${message}`);

  const notFound = method === 'resources/read' && (code === -32002 || code === -32602);
  let sent = notFound ? revision.resourceNotFound : code;
  if (revision.stateless && sent === -32002) sent = -32602;
  else if (revision.stateless && (sent === URL_REQUIRED || (sent <= -32023 && sent >= -32099))) sent = -32603;
  const own = notFound || code === -32601 ? Code.NoMethod : code === -32602 ? Code.Validation : Code.Unknown;
  return new McpError(own, sent, message, undefined, data);
}

function isDeclared(required: unknown, declared: unknown): boolean {
  if (!isObject(required) || !isObject(declared)) return false;
  return Object.entries(required).every(([name, parts]) => isDeclared(parts, declared[name]));
}

/** Such as `sampling.tools`. */
function pathsOf(required: Params): string[] {
  return Object.entries(required).flatMap(([name, parts]) => {
    const below = isObject(parts) ? Object.keys(parts) : [];
    return below.length > 0 ? below.map((part) => `${name}.${part}`) : [name];
  });
}

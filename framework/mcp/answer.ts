// From the outcome of a call to the JSON-RPC response of its revision.
import type { InputRequired } from '../call/mcp-calls.ts';
import { toJsonValue } from '../codec/json-value.ts';
import { Code, type RpcError } from '../errors/rpc-error.ts';
import { relayedMembers } from '../method/content.ts';
import { encodeError, FailedResult } from '../method/returned.ts';
import { withNumbersOf } from '../schema/numbers.ts';
import { within } from './content-blocks.ts';
import { allowedIn, errorMember, McpError } from '../transport/mcp/errors.ts';
import { errorText, exactJson, resultText } from '../transport/mcp/messages.ts';
import type { Handler } from './methods/handler.ts';
import { callTool, toolResult } from './methods/tools.ts';
import type { Operation } from './operation.ts';

export function finish(operation: Operation, text: string | undefined, protocolError?: RpcError): void {
  if (operation.finished) return;
  operation.finished = true;
  operation.call.responseText = text;
  operation.reply.finish(text, protocolError);
}

export function fail(operation: Operation, handler: Handler, error: RpcError): void {
  const { call } = operation;
  const { id } = operation.request;
  if (error === call.aborted && error.code === Code.Cancelled) {
    call.errorType = 'cancelled';
    finish(operation, undefined);
  } else if (handler === callTool && isToolError(error)) {
    call.errorType = 'tool_error';
    finish(operation, resultText(id!, toolError(operation, error)));
  } else {
    const sent = allowedIn(operation.revision, error);
    call.errorType = String(errorMember(sent).code);
    finish(operation, id === undefined ? undefined : errorText(id, sent), sent);
  }
}

/** A model can act on a tool's failure. What the client or a proxy must act on is a protocol error. */
export function isToolError(error: RpcError): boolean {
  return !(error instanceof McpError) && (error.type !== 'framework' || error.status === undefined);
}

/** An error that was thrown has no structured content: that would fail the client's check of the output schema. */
export function toolError(operation: Operation, error: RpcError): string {
  const { message, code, retryAfter } = error;
  const own = { 'mcp-berth/error': { code, retryAfterMs: retryAfter } };
  if (error instanceof FailedResult) {
    try {
      const { result } = error;
      // An upstream that is another of these servers knows the code better.
      const meta = relayedMembers(result) ? { ...own, ...result.meta } : { ...result.meta, ...own };
      return complete(operation, toolResult(operation, result, true), withNumbersOf(result.meta, meta));
    } catch (thrown) {
      operation.call.logger.warn('an error result was sent as its text alone', {
        error: encodeError(thrown),
      });
    }
  }
  // A model does not see `_meta`, and many Go services answer with a code alone.
  const text = message.trim() === '' ? `The call failed with error code ${code}, and no message.` : message;
  return complete(operation, JSON.stringify({ content: [{ type: 'text', text }], isError: true }), own);
}

/** The JSON of the result that the filters returned. */
export function encode(operation: Operation, handler: Handler, returned: unknown): string {
  if (operation.relayed !== undefined) return operation.relayed;
  // A filter that reshapes results must not turn a question into one.
  const questions = operation.round?.inputRequired;
  if (questions) return questionsResult(operation, questions, operation.round!.meta);
  try {
    const replaced = operation.call.filtered && (returned === undefined || returned !== operation.result);
    const value = replaced && handler.fromFilter ? handler.fromFilter(operation, returned) : returned;
    if (handler.encode) return complete(operation, handler.encode(operation, value), handler.meta?.(value));
    const { _meta, ...members } = (value ?? {}) as { _meta?: object };
    return complete(operation, textOf(value, members), _meta);
  } catch (thrown) {
    throw encodeError(thrown);
  }
}

export function questionsResult(operation: Operation, questions: InputRequired, meta?: object): string {
  const { inputRequests, requestState } = questions;
  const asks = Object.keys(inputRequests).length > 0;
  return complete(operation, exactJson(asks ? questions : { requestState }), meta, 'input_required');
}

const textOf = (original: unknown, copy: object): string =>
  exactJson(withNumbersOf(original, toJsonValue(copy) as object));

/** Adds what each result of the revision carries. A task's result gets that when it is read. */
export function complete(
  { revision, endpoint, config, isTask }: Operation,
  json: string,
  meta: object | undefined,
  type = 'complete',
): string {
  const isBare = !revision.stateless || isTask;
  if (isBare && meta === undefined) return json;
  const head = json === '{}' ? '{' : `${json.slice(0, -1)},`;
  const metaText = (entries: object): string => within('_meta', () => textOf(meta, entries));
  if (isBare) return `${head}"_meta":${metaText(meta!)}}`;
  const identity = `{${endpoint.identityJson(config)}}`;
  const metaJson = meta ? metaText({ ...(JSON.parse(identity) as object), ...meta }) : identity;
  return `${head}"resultType":"${type}","_meta":${metaJson}}`;
}

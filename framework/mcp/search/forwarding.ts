// A call of `call_tool` is rewritten as the real tool's before anything looks at it, so one call runs, under that tool's rules.
import type { Caller } from '../../auth/caller.ts';
import { isObject, parseJson } from '../../codec/json.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { MethodSet } from '../../method/method-set.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { noteQuoted } from '../../schema/numbers.ts';
import { shownOptions } from '../listing.ts';
import { isAppOnly } from '../../transport/mcp/apps.ts';
import type { Message, Request } from '../../transport/mcp/messages.ts';
import { CALL_TOOL, isCallTool, READ_ONLY_CALL_TOOL } from './names.ts';

export const isReadOnly = (tool: ServedMethod): boolean =>
  (shownOptions(tool).annotations as { readOnlyHint?: boolean } | undefined)?.readOnlyHint === true;

/** False for a tool of an MCP App that is for its view alone. A host keeps that from the model by its name. */
export const isForModel = (tool: ServedMethod): boolean => !isAppOnly(metaOf(tool));

/** With what its `app` adds. One that is left out of lists for a fault still counts. */
export const metaOf = (tool: ServedMethod): object | undefined =>
  shownOptions(tool).meta ?? (tool as ServedMethod<'tool'>).definition.meta;

/** The object that a model has written as JSON text, or else the value itself. */
function fromText(value: unknown): unknown {
  if (typeof value !== 'string') return value;
  try {
    const parsed = parseJson(value, noteQuoted);
    return isObject(parsed) ? parsed : value;
  } catch {
    return value;
  }
}

/** Changes the message in place, once. One of a wrong form stays a call of the call tool, which explains the form. */
export function forward(message: Message, methods: MethodSet, caller: Caller | undefined): void {
  if (message.type !== 'request' || message.method !== 'tools/call' || message.id === undefined) return;
  const { params } = message;
  if (!isCallTool(params['name']) || !methods.find('tool', params['name'], caller)) return;
  const given = fromText(params['arguments']);
  if (!isObject(given)) return;
  const { name, arguments: args, ...others } = given;
  // Ignoring another key could run the tool without the arguments that were meant for it.
  if (typeof name !== 'string' || isCallTool(name) || Object.keys(others).length > 0) return;
  message.via = params['name'] as string;
  message.params = { ...params, name, arguments: args };
}

/** Why the call tool may not carry this call. A caller who lacks a scope is told only of that. */
export function refusalOf(
  { via }: Request,
  tool: ServedMethod,
  caller: Caller | undefined,
): RpcError | undefined {
  if (!tool.allows(caller)) return undefined;
  if (!isForModel(tool))
    return frameworkError(Code.Validation, `${tool.name} is for its app's view, and a model cannot call it.`);
  if (via === READ_ONLY_CALL_TOOL && !isReadOnly(tool))
    return frameworkError(Code.Validation, `${tool.name} is not marked read-only. Run it with ${CALL_TOOL}.`);
  return undefined;
}

/** Models often write a free-form object as text. It is read before the filters, which expect an object. */
export function argumentsOf(
  { params }: Request,
  tool: ServedMethod<'tool'> | undefined,
  strictByDefault: boolean,
  onRepair: (tool: ServedMethod) => void,
): unknown {
  const given = params['arguments'] ?? {};
  if (tool === undefined || (tool.definition.strict ?? strictByDefault)) return given;
  const args = given === '' ? {} : fromText(given);
  if (args !== given) onRepair(tool);
  return args;
}

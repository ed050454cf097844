import { CodecError } from '../../codec/codec-error.ts';
import { isObject } from '../../codec/json.ts';
import { Content, type Message } from '../../method/content.ts';
import { dataAsText, RelayedPrompt } from '../../method/returned.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { withNumbersOf } from '../../schema/numbers.ts';
import { blockFor, conform, eachWithin, META_SHAPE, within } from '../content-blocks.ts';
import { unknownName } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import type { Handler } from './handler.ts';

export const getPrompt: Handler = {
  target: (catalog, { name }, caller) => catalog.methods.find('prompt', name, caller),
  run(operation, params: Params) {
    const prompt = operation.call.target as ServedMethod | undefined;
    if (prompt === undefined) throw unknownName('prompt', params['name']);
    return operation.invoke(prompt, params['arguments'], (value) => promptResult(operation, value));
  },
  fromFilter: (operation, value) => ({ ...ownMembers(value), ...promptResult(operation, value) }),
};

const ownMembers = (value: unknown): object => (isObject(value) && 'messages' in value ? value : {});

function promptResult({ call, revision }: Operation, value: unknown): object {
  if (value instanceof RelayedPrompt) return withNumbersOf(value.result, relayedResult(value, revision));
  const { messages, description, _meta } = asResult(value);
  const metas = messages.map((message) => message?.content instanceof Content && message.content.meta);
  const given = [...metas, within('_meta', () => conform(META_SHAPE, _meta))].filter(Boolean);
  const declared = (call.target as ServedMethod | undefined)?.definition.description;
  return {
    description: typeof description === 'string' ? description : declared,
    messages: eachWithin('messages', messages, (message) => oneForEachPart(message, revision)).flat(),
    ...(given.length > 0 && { _meta: Object.assign({}, ...given) as object }),
  };
}

function relayedResult({ result }: RelayedPrompt, revision: Revision): object {
  const { messages, description, _meta, resultType: _, ...others } = result;
  const meta = within('_meta', () => conform(META_SHAPE, _meta));
  return {
    ...others,
    ...(typeof description === 'string' && { description }),
    messages: eachWithin('messages', messages as Params[], (message) => ({
      ...message,
      role: checkRole(message['role']),
      content: within('content', () => blockFor(message['content'], revision, true)),
    })),
    ...(meta && { _meta: meta }),
  };
}

function checkRole(role: unknown): string {
  if (role === 'user' || role === 'assistant') return role;
  throw CodecError.within('role', new CodecError('expected "user" or "assistant". MCP has no other role.'));
}

/** What a prompt returned, in MCP's own form, which is how prompts for the official SDK return it. */
function asResult(value: unknown): { messages: Message[]; description?: unknown; _meta?: unknown } {
  if (Array.isArray(value)) return { messages: value as Message[] };
  if (isObject(value) && Array.isArray(value['messages'])) return value as { messages: Message[] };
  return { messages: [{ role: 'user', content: value } as Message] };
}

function oneForEachPart(message: Message | undefined, revision: Revision): object[] {
  const { role, content } = message ?? {};
  const isContent = typeof content === 'string' || content instanceof Content;
  if (!isContent && !(isObject(content) && 'type' in content))
    throw new TypeError('A prompt returns a string, Content, a list of { role, content }, or { messages }.');
  checkRole(role);
  const data = content instanceof Content ? dataAsText(content) : undefined;
  const blocks = isContent ? Content.of(content, ...(data === undefined ? [] : [data])).blocks : [content];
  return blocks.map((block) => ({ role, content: within('content', () => blockFor(block, revision)) }));
}

// A request is logged as it arrives, when what a tool from data redacts is not known yet. So its body waits for the call.
import { stringifyJson } from '../../codec/json-text.ts';
import { isObject } from '../../codec/json.ts';
import type { Request } from '../../transport/mcp/messages.ts';

/** The name that stands right before the arguments, as nearly every client writes it. */
const NAME_BEFORE = /"name"\s*:\s*"([\w.-]{1,128})"\s*,\s*$/;

/** The members that hold a call's fields. An escape may spell one. */
const FIELDS = /"(?:arguments|inputResponses|content)"|\\u00[67]/;

/**
 * Whether `text`, which may be the start of a body, may have fields of a tool that is not declared. `answers` says
 * whether an answer to a question counts: it does not name its tool, which another replica may be running.
 */
export function mayHaveUnknownMarks(
  text: string,
  isDeclared: (name: unknown) => boolean,
  answers: boolean,
): boolean {
  const first = FIELDS.exec(text);
  if (first === null) return false;
  try {
    return [JSON.parse(text) as unknown].flat().some((message) => {
      if (!isObject(message)) return false;
      if (message['method'] === 'tasks/update') return answers;
      if (message['method'] !== 'tools/call') return answers && 'result' in message && !message['method'];
      return !isObject(message['params']) || !isDeclared(message['params']['name']);
    });
  } catch {
    const name = NAME_BEFORE.exec(text.slice(Math.max(0, first.index - 160), first.index))?.[1];
    return text[0] !== '{' || !isDeclared(name) || text.includes('"arguments"', first.index + 1);
  }
}

/** Without the tool, nobody can say which arguments are secret. */
export function loggedText({ id, method, params, text }: Request, hasTool: boolean): string {
  if (hasTool && text !== undefined) return text;
  return stringifyJson({ jsonrpc: '2.0', id, method, params: hasTool ? params : { name: params['name'] } });
}

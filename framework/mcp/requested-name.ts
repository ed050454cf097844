import { isObject } from '../codec/json.ts';
import type { Request } from '../transport/mcp/messages.ts';

/** The member that the request's method goes by. Filters audit and allow by it, so no other member may stand in for it. */
export function requestedName({ method, params }: Request): string | undefined {
  const { ref } = params;
  let name: unknown;
  if (method === 'tools/call' || method === 'prompts/get') name = params['name'];
  else if (/^resources\/(read|(un)?subscribe)$/.test(method)) name = params['uri'];
  else if (method === 'completion/complete' && isObject(ref))
    name = ref['type'] === 'ref/prompt' ? ref['name'] : ref['uri'];
  return typeof name === 'string' ? name : undefined;
}

import type { RunningCall } from '../../call/call.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import { relayedOf, type Relayed } from '../../method/relayed.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { invalidParams, unknownName } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Handler } from './handler.ts';

const MAX_VALUES = 100;
/** What clients leave on the name of a template's variable: the official ones ask for `;v` and `id:3`. */
const MODIFIERS = /^;|(?:\*|:\d{1,4})$/g;

export const complete: Handler = {
  target(catalog, { ref }, caller) {
    if (!isObject(ref)) return undefined;
    return ref['type'] === 'ref/prompt'
      ? catalog.methods.find('prompt', ref['name'], caller)
      : catalog.declaredResource(ref['uri'], caller);
  },
  async run({ call }, { ref, argument, context }: Params) {
    if (!isObject(ref) || !isObject(argument) || typeof argument['name'] !== 'string') {
      throw invalidParams('A completion needs a ref, and an argument with a name.');
    }
    const method = call.target as ServedMethod<'prompt'> | undefined;
    if (method === undefined) throw unknownName('prompt or resource', ref['name'] ?? ref['uri']);
    const { value } = argument;
    const typed = typeof value === 'string' ? value : '';
    const relayed = relayedOf(method.definition);
    if (relayed) {
      const params = { ref, argument: { ...argument, value: typed }, context };
      return method.withinLimits(call, () => completeUpstream(relayed, params, call));
    }
    const declared = method.definition.complete ?? {};
    const nameOf = (given: string): string =>
      ref['type'] === 'ref/prompt' || Object.hasOwn(declared, given) ? given : given.replace(MODIFIERS, '');
    const name = nameOf(argument['name']);
    // Without a completer, the choices in the argument's schema serve.
    const fields = method.rules.input?.json['properties'] as Record<string, unknown> | undefined;
    const completer = Object.hasOwn(declared, name) ? declared[name]! : choicesOf(fields?.[name]);

    let values: readonly string[];
    if (typeof completer === 'function') {
      const given =
        isObject(context) && isObject(context['arguments']) ? Object.entries(context['arguments']) : [];
      const others = Object.fromEntries(
        given.flatMap(([key, text]) => (typeof text === 'string' ? [[nameOf(key), text]] : [])),
      );
      values = await completer(method.definition as never, typed, others, call);
    } else {
      const start = typed.toLowerCase();
      values = completer.filter((candidate) => asText(candidate).toLowerCase().startsWith(start));
    }
    return {
      completion: {
        values: values.slice(0, MAX_VALUES).map(asText),
        total: values.length,
        hasMore: values.length > MAX_VALUES,
      },
    };
  },
};

/** An upstream that completes nothing has no values, since clients are told that this server completes. */
async function completeUpstream(relayed: Relayed, params: Params, call: RunningCall): Promise<object> {
  const result = await relayed.complete?.(params, call).catch((error: unknown) => {
    if (error instanceof RpcError && (error as { jsonRpcCode?: number }).jsonRpcCode === -32601)
      return undefined;
    throw error;
  });
  const {
    completion = { values: [], total: 0, hasMore: false },
    _meta,
    resultType: _,
    ...others
  } = result ?? {};
  const { values, total, hasMore, ...unknown } = isObject(completion) ? completion : ({} as Params);
  if (!Array.isArray(values) || !values.every((each) => each !== null && typeof each !== 'object')) {
    const problem = 'completion.values must be a list of strings';
    throw frameworkError(Code.ClientDecode, `${relayed.backend} sent a malformed reply: ${problem}.`);
  }
  return {
    ...others,
    completion: {
      ...unknown,
      values: values.slice(0, MAX_VALUES).map(asText),
      total: Number.isSafeInteger(total) ? total : undefined,
      hasMore: values.length > MAX_VALUES || (typeof hasMore === 'boolean' ? hasMore : undefined),
    },
    ...(isObject(_meta) && { _meta }),
  };
}

/** Ids often come from a database as numbers, and clients take text alone. */
function asText(value: unknown): string {
  if (['string', 'number', 'bigint', 'boolean'].includes(typeof value)) return String(value);
  throw new TypeError('A completer returns a list of strings.');
}

/** Those of a list are its items', which are completed one at a time. */
function choicesOf(field: unknown): string[] {
  if (!isObject(field)) return [];
  if (Array.isArray(field['enum'])) return field['enum'].map(String);
  return [...new Set([field['items'], field['anyOf']].flat().flatMap(choicesOf))];
}

// An upstream's question, changed no more than the client's revision needs. Its answer is the upstream's to check.
import { randomUUID } from 'node:crypto';
import type { CreateMessageRequestParams } from '@modelcontextprotocol/server';
import type { UpstreamQuestion } from '../../call/relaying.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError, messageOf, type RpcError } from '../../errors/rpc-error.ts';
import { withNumbersOf } from '../../schema/numbers.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import type { Operation } from '../operation.ts';
import { elicitationSchema } from '../schemas/elicitation-schema.ts';
import { needForms, needRoots, needUrls, samplingFor, type Question } from './questions.ts';

/** These mean something between the upstream and us alone. */
const OF_CONNECTION = ['progressToken', 'io.modelcontextprotocol/related-task'];

/** Throws if the client cannot take it. */
export function relayedQuestion({ method, params }: UpstreamQuestion, operation: Operation): Question {
  const { task: _, _meta, ...members } = params;
  const meta = Object.entries(isObject(_meta) ? _meta : {}).filter(([key]) => !OF_CONNECTION.includes(key));
  return {
    method,
    params: withNumbersOf(params, {
      ...adapted(method, members, operation),
      ...(meta.length > 0 && { _meta: Object.fromEntries(meta) }),
    }),
    read: (value) => ({ value }),
    isRelayed: true,
  };
}

export function canBeAsked(question: UpstreamQuestion, operation: Operation): boolean {
  try {
    relayedQuestion(question, operation);
    return true;
  } catch {
    return false;
  }
}

function adapted(method: string, params: Params, operation: Operation): object {
  if (method === 'elicitation/create') return elicitation(params, operation);
  if (method === 'sampling/createMessage') {
    const { messages } = params;
    const hasContent = (message: unknown): boolean =>
      isObject(message) && [message['content']].flat().every(isObject);
    if (!Array.isArray(messages) || !messages.every(hasContent))
      throw malformed('messages must be a list of { role, content }');
    return samplingFor(params as CreateMessageRequestParams, operation);
  }
  needRoots(operation);
  return params;
}

function elicitation(params: Params, operation: Operation): object {
  const { revision } = operation;
  const { mode, message, url, elicitationId, requestedSchema } = params;
  if (typeof message !== 'string') throw malformed('message must be a string');
  if (mode === 'url') {
    if (typeof url !== 'string' || !URL.canParse(url)) throw malformed('url must be an absolute URL');
    needUrls(operation);
    return { ...params, elicitationId: revision.stateless ? undefined : (elicitationId ?? randomUUID()) };
  }
  if ((mode ?? 'form') !== 'form') throw malformed('mode must be form or url');
  if (!isObject(requestedSchema)) throw malformed('requestedSchema must be an object');
  needForms(operation);
  if (revision.richForms) return params;
  return { ...params, mode: undefined, requestedSchema: plainForm(requestedSchema, revision) };
}

/** Rewrites the fields that only later revisions can show. */
function plainForm(schema: Params, revision: Revision): Params {
  const fields = isObject(schema['properties']) ? schema['properties'] : {};
  const rich = Object.entries(fields).filter(
    ([, field]) => isObject(field) && (field['type'] === 'array' || field['oneOf'] !== undefined),
  );
  if (rich.length === 0) return schema;
  try {
    const plain = elicitationSchema({ type: 'object', properties: Object.fromEntries(rich) }, revision);
    return { ...schema, properties: { ...fields, ...(plain['properties'] as Params) } };
  } catch (error) {
    throw frameworkError(Code.Validation, `The client cannot show this form: ${messageOf(error)}`);
  }
}

function malformed(problem: string): RpcError {
  return frameworkError(Code.Validation, `The question is malformed: ${problem}.`);
}

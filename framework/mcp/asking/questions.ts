// The three things that a server can ask a client, as each revision writes them.
import { randomUUID } from 'node:crypto';
import type { CreateMessageRequestParams } from '@modelcontextprotocol/server';
import type { FormQuestion, UrlQuestion } from '../../call/context.ts';
import { toJsonValue } from '../../codec/json-value.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import { encodeError } from '../../method/returned.ts';
import { compileSchema } from '../../schema/compile.ts';
import type { Schema } from '../../schema/schema.ts';
import { checkSamplingBlock, eachWithin, within } from '../content-blocks.ts';
import { McpError, quoted } from '../../transport/mcp/errors.ts';
import type { Operation } from '../operation.ts';
import { elicitationSchema } from '../schemas/elicitation-schema.ts';

type Reading = { value: unknown; problem?: undefined } | { problem: string };

export interface Question {
  method: string;
  params: object;
  /** Checks the client's result, and returns what the method gets. */
  read(result: Record<string, unknown>): Reading | Promise<Reading>;
  /** Whether it is an upstream's, which gets the client's error as it came and keeps its own key. */
  isRelayed?: boolean;
}

export const unanswered = (limit: number): RpcError =>
  frameworkError(Code.Timeout, `No answer came within ${limit} ms.`);

export const callEnded = (): RpcError =>
  frameworkError(Code.Cancelled, 'The call ended before the answer came.');

/** For a client that has answered with a JSON-RPC error. An upstream gets that as it came. */
export function refused({ method, isRelayed }: Question, error: unknown): RpcError {
  const { code, message, data } = isObject(error) ? error : ({} as Record<string, unknown>);
  if (!isRelayed || !Number.isSafeInteger(code))
    return frameworkError(Code.Validation, `The client refused ${method}: ${quoted(message)}`);
  return new McpError(
    Code.Validation,
    code as number,
    typeof message === 'string' ? message : '',
    undefined,
    data,
  );
}

function need(operation: Operation, declared: unknown, what: string, requiredCapabilities: object): void {
  if (declared) return;
  const sessionless = operation.session !== undefined && operation.scope === undefined;
  const message = sessionless
    ? `This needs ${what}. With sessions turned off, that takes a client of revision 2026-07-28.`
    : `This needs a client that supports ${what}, and the client has not declared it.`;
  // Earlier revisions have no error for this, so there it is the method's own failure.
  if (!operation.revision.stateless) throw frameworkError(Code.Validation, message);
  throw new McpError(Code.Validation, -32021, message, 400, { requiredCapabilities });
}

const elicitationOf = ({ revision, client }: Operation): Record<string, unknown> | undefined =>
  revision.elicitation ? client.capabilities['elicitation'] : undefined;

export function needUrls(operation: Operation): void {
  const declared = operation.revision.urlElicitation && elicitationOf(operation)?.['url'];
  need(operation, declared, 'URL elicitation', { elicitation: { url: {} } });
}

export function needForms(operation: Operation): void {
  const declared = elicitationOf(operation);
  // A client that names no mode supports forms.
  const forms = declared && (declared['form'] ?? !declared['url']);
  need(operation, forms, 'elicitation', { elicitation: declared ? { form: {} } : {} });
}

export function needRoots(operation: Operation): void {
  need(operation, operation.client.capabilities['roots'], 'roots', { roots: {} });
}

export async function elicitation(
  question: FormQuestion<unknown> | UrlQuestion,
  operation: Operation,
): Promise<Question> {
  const { revision } = operation;
  const { message } = question;
  if (typeof message !== 'string')
    throw new TypeError('ctx.elicit takes { message, schema } or { message, url }.');
  const method = 'elicitation/create';

  if ('url' in question) {
    if (!URL.canParse(question.url)) throw new TypeError('The url of ctx.elicit must be an absolute URL.');
    needUrls(operation);
    const params = {
      mode: 'url',
      message,
      url: question.url,
      elicitationId: revision.stateless ? undefined : randomUUID(),
    };
    return { method, params, read: (result) => readAction(result, () => ({ value: {} })) };
  }

  needForms(operation);
  const schema = question.schema && (await compileSchema(question.schema as Schema, 'input'));
  const requestedSchema = schema
    ? elicitationSchema(schema.json, revision)
    : { type: 'object', properties: {} };
  return {
    method,
    params: { message, requestedSchema },
    read: (result) => readAction(result, () => schema?.check(result['content'] ?? {}) ?? { value: {} }),
  };
}

async function readAction(
  result: Record<string, unknown>,
  content: () => Reading | Promise<Reading>,
): Promise<Reading> {
  const { action } = result;
  if (action === 'decline' || action === 'cancel') return { value: { action } };
  if (action !== 'accept') return { problem: 'action must be accept, decline or cancel' };
  const checked = await content();
  return checked.problem === undefined ? { value: { action, content: checked.value } } : checked;
}

export async function sampling(given: CreateMessageRequestParams, operation: Operation): Promise<Question> {
  return {
    method: 'sampling/createMessage',
    params: samplingFor(checkSampling(given), operation),
    read: (result) => {
      const blocks = [result['content']].flat();
      const valid = blocks.every((block) => isObject(block) && typeof block['type'] === 'string');
      return valid ? { value: result } : { problem: 'content must be a content block' };
    },
  };
}

/** A sampling request as this client takes it. Throws if it cannot. */
export function samplingFor(params: CreateMessageRequestParams, operation: Operation): object {
  const { revision, client } = operation;
  const declared = client.capabilities['sampling'];
  need(operation, declared, 'sampling', { sampling: {} });
  if (params.tools ?? params.toolChoice)
    need(operation, revision.samplingTools && declared?.['tools'], 'tools in sampling', {
      sampling: { tools: {} },
    });
  return {
    ...params,
    includeContext: revision.samplingContext && !declared?.['context'] ? undefined : params.includeContext,
    messages: revision.samplingBlockLists ? params.messages : singleBlocks(params.messages, operation),
  };
}

/** The request as JSON holds it, with blocks that the client can parse. Throws error 2. */
function checkSampling(given: CreateMessageRequestParams): CreateMessageRequestParams {
  try {
    const params = toJsonValue(given) as CreateMessageRequestParams;
    const messages = eachWithin('messages', params.messages, ({ content, ...message }) => ({
      ...message,
      content: Array.isArray(content)
        ? eachWithin('content', content, checkSamplingBlock)
        : within('content', () => checkSamplingBlock(content)),
    }));
    return { ...params, messages } as CreateMessageRequestParams;
  } catch (thrown) {
    throw encodeError(thrown, 'sampling request');
  }
}

/** Before 2025-11-25, a message to the model holds one block. */
function singleBlocks(messages: CreateMessageRequestParams['messages'], operation: Operation): object[] {
  return messages.flatMap(({ role, content }) =>
    [content].flat().map((block) => {
      const known = ['text', 'image', operation.revision.audio && 'audio'].includes(block.type);
      need(operation, known, `${block.type} content in sampling`, {});
      return { role, content: block };
    }),
  );
}

export async function roots(operation: Operation): Promise<Question> {
  needRoots(operation);
  return {
    method: 'roots/list',
    params: {},
    read: ({ roots: list }) =>
      Array.isArray(list) && list.every((root) => isObject(root) && typeof root['uri'] === 'string')
        ? { value: list }
        : { problem: 'roots must be a list of { uri }' },
  };
}

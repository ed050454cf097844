// An upstream that needs input ends its request, and is called again with the answers.
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from '../../call/context.ts';
import { MAY_ASK, type UpstreamQuestion } from '../../call/relaying.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import { invalidParams, McpError, quoted } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { REVISIONS } from '../../transport/mcp/revisions.ts';
import type { ClientCall } from '../client-call.ts';
import type { UpstreamRequest } from './connection.ts';
import { KINDS, MAX_QUESTIONS } from './party.ts';
import { UpstreamError } from './upstream.ts';

export const URL_REQUIRED = -32042;
const MAX_ROUNDS = 50;
/** Before a request that brings state alone. It doubles while that goes on. */
const PAUSE = { first: 25, most: 1000 };
/** A longer state stays on this replica, since the client's retry must fit `max_body_size` with it. */
const MAX_CARRIED = 64 * 1024;
/** The member by which an answer of each kind is known. */
const MARKS = { elicitation: 'action', sampling: 'role', roots: 'roots' };

/** What an upstream wants before it goes on. */
export interface Needs {
  questions: UpstreamQuestion[];
  state: string | undefined;
  meta: unknown;
}

/** A served call that is nothing but one request to an upstream, so that its client can do the rounds itself. */
export interface Passage {
  /** The `inputResponses` and `requestState` that the client has brought for the upstream. */
  brought: Params | undefined;
  /** Set if the request has ended with something for the client to answer. */
  needs: Needs | undefined;
}

/** By the served call, while its request runs. */
export const passages = new WeakMap<Context, Passage>();

export type Send = (request: UpstreamRequest) => Promise<Params>;

/** Sends a request until its result is final, and has its party answer in between. `send` keeps to one connection. */
export async function withRounds(request: UpstreamRequest, send: Send): Promise<Params> {
  const { call, method } = request;
  const passage = call?.parent && passages.get(call.parent);
  if (!passage && method === 'tools/call') call?.served?.conversation?.preventReplay();
  let added = passage?.brought && admitted(passage.brought, call!);
  let pause = PAUSE.first;

  for (let round = 1; ; round++) {
    let needs: Needs;
    let forUrls = false;
    try {
      const result = await send(added ? roundOf(request, added) : request);
      if (result['resultType'] !== 'input_required') return result;
      needs = needsOf(result, request);
      if (passage && round === 1 && mayBeCarried(needs, call)) {
        passage.needs = needs;
        return result;
      }
    } catch (error) {
      if (!(error instanceof UpstreamError) || error.jsonRpcCode !== URL_REQUIRED) throw error;
      const questions = urlsOf(error, request);
      if (passage && knowsUrlError(call)) throw error;
      needs = { questions, state: undefined, meta: undefined };
      forUrls = true;
    }
    if (round === MAX_ROUNDS) throw failure(request, `still needed input after ${MAX_ROUNDS} rounds.`);

    const stop = new AbortController();
    setMaxListeners(MAX_QUESTIONS, stop.signal);
    request.onAbandon = () => stop.abort(failure(request, 'is no longer waited for.'));
    if (request.abandoned) request.onAbandon();
    let answers: Params | undefined;
    if (needs.questions.length > 0) answers = await askAll(needs.questions, request, stop);
    else await sleep(pause, undefined, { signal: stop.signal }).catch(() => undefined);
    stop.signal.throwIfAborted();
    request.party?.nextRound();
    pause = answers ? PAUSE.first : Math.min(2 * pause, PAUSE.most);
    if (forUrls && Object.values(answers!).some((answer) => (answer as Params)['action'] !== 'accept'))
      throw failure(request, 'needs the user to visit a page, and the user did not agree.');
    added = forUrls ? undefined : { inputResponses: answers, requestState: needs.state };
  }
}

/** The request with `added` among its params. It is abandoned when `request` is. */
export function roundOf(request: UpstreamRequest, added: Params): UpstreamRequest {
  const round: UpstreamRequest = {
    ...request,
    params: { ...request.params, ...added },
    onAbandon: undefined,
  };
  request.onAbandon = () => {
    round.abandoned = true;
    round.onAbandon?.();
  };
  return round;
}

/** A client may answer before it is asked, which must be no way around `mcp.relay`. */
function admitted(brought: Params, { backend }: ClientCall): Params {
  const withheld = [...KINDS.values()].filter((kind) => backend.mcp?.relay?.includes(kind) === false);
  for (const answer of Object.values(brought['inputResponses'] ?? {})) {
    const kind = withheld.find((each) => isObject(answer) && MARKS[each] in answer);
    if (kind) throw invalidParams(`The gateway does not relay ${kind} for ${backend.name}.`);
  }
  return brought;
}

const revisionOf = (call: ClientCall) => REVISIONS.get(call.client?.revision ?? '');

/** A child may have signed its state with a key of its own process, which a retry on another replica would miss. */
function mayBeCarried({ state }: Needs, call: ClientCall): boolean {
  if (!revisionOf(call)?.stateless || call.served?.conversation?.mayBeTask) return false;
  return state === undefined || (call.backend.command === undefined && state.length <= MAX_CARRIED);
}

function knowsUrlError(call: ClientCall): boolean {
  const revision = revisionOf(call);
  const declared = call.client?.capabilities['elicitation']?.['url'];
  return Boolean(revision?.urlElicitation && !revision.stateless && declared);
}

function needsOf(result: Params, request: UpstreamRequest): Needs {
  const state = result['requestState'] ?? undefined;
  if (!MAY_ASK.has(request.method)) throw malformed(request, `${request.method} cannot ask for input`);
  if (state !== undefined && typeof state !== 'string')
    throw malformed(request, 'requestState must be a string');
  const questions = questionsIn(result['inputRequests'] ?? {}, request);
  if (questions.length === 0 && state === undefined)
    throw malformed(request, 'input_required needs inputRequests or requestState');
  return { questions, state, meta: result['_meta'] };
}

/** Reads the `inputRequests` of a result or a task. */
export function questionsIn(requests: unknown, request: UpstreamRequest): UpstreamQuestion[] {
  if (!isObject(requests)) throw malformed(request, 'inputRequests must be an object');
  const questions = Object.entries(requests).map(([key, each]) => {
    const { method, params } = isObject(each) ? each : ({} as Params);
    if (!KINDS.has(method) || !isObject(params ?? {}))
      throw malformed(request, `${quoted(key)} is no elicitation, sampling or roots request`);
    return { key, method: method as string, params: (params ?? {}) as Params };
  });
  return allowed(questions, request);
}

function urlsOf({ data }: UpstreamError, request: UpstreamRequest): UpstreamQuestion[] {
  const list: unknown = isObject(data) ? data['elicitations'] : undefined;
  if (!Array.isArray(list) || list.length === 0 || !list.every((each) => isObject(each) && each['url']))
    throw malformed(request, `error ${URL_REQUIRED} needs a list of URL elicitations`);
  const method = 'elicitation/create';
  return allowed(
    list.map((params: Params) => ({ method, params: { ...params, mode: 'url' } })),
    request,
  );
}

/** Throws unless all of them may be put to the party. */
function allowed(questions: UpstreamQuestion[], request: UpstreamRequest): UpstreamQuestion[] {
  if (questions.length > MAX_QUESTIONS)
    throw failure(request, `asked ${questions.length} questions at once, and may ask ${MAX_QUESTIONS}.`);
  for (const { method } of questions) {
    const kind = KINDS.get(method)!;
    if (request.party === undefined)
      throw failure(request, `needs ${kind}, and there is no MCP client to ask.`);
    if (request.call?.backend.mcp?.relay?.includes(kind) === false)
      throw failure(request, `needs ${kind}, which the gateway does not relay for it.`);
  }
  return questions;
}

async function askAll(
  questions: UpstreamQuestion[],
  request: UpstreamRequest,
  stop: AbortController,
): Promise<Params> {
  const ask = async (question: UpstreamQuestion, at: number): Promise<[string, Params]> => {
    try {
      return [question.key ?? String(at), await askOne(question, request, stop.signal)];
    } catch (error) {
      stop.abort(error);
      throw error;
    }
  };
  return Object.fromEntries(await Promise.all(questions.map(ask)));
}

/** An upstream of 2026-07-28 cannot be told of a refusal, so one fails the call. */
export async function askOne(
  question: UpstreamQuestion,
  request: UpstreamRequest,
  withdrawn: AbortSignal,
): Promise<Params> {
  try {
    return await request.party!.ask(question, withdrawn);
  } catch (error) {
    if (!(error instanceof RpcError)) throw error;
    const reason = error instanceof McpError ? `The client refused: ${quoted(error.message)}` : error.message;
    throw failure(request, `got no answer to ${question.method}. ${reason}`, error.code);
  }
}

export function failure(
  { call }: UpstreamRequest,
  problem: string,
  code: number = Code.Validation,
): RpcError {
  return frameworkError(code, `${call?.backend.name ?? 'The upstream'} ${problem}`);
}

export function malformed(request: UpstreamRequest, problem: string): RpcError {
  return failure(request, `sent a malformed reply: ${problem}.`, Code.ClientDecode);
}

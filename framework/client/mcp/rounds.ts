// An upstream that needs input ends its request, and is called again with the answers.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from '../../call/context.ts';
import type { UpstreamQuestion } from '../../call/relaying.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import { McpError, quoted } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { REVISIONS } from '../../transport/mcp/revisions.ts';
import type { ClientCall } from '../client-call.ts';
import type { UpstreamRequest } from './connection.ts';
import { MAX_QUESTIONS, type Party } from './party.ts';
import { UpstreamError } from './upstream.ts';

export const URL_REQUIRED = -32042;
const MAX_ROUNDS = 50;
/** Before a request that brings state alone. It doubles while that goes on. */
const PAUSE = { first: 25, most: 1000 };
/** A longer state stays on this replica, since the client's retry must fit `max_body_size` with it. */
const MAX_CARRIED = 64 * 1024;
const KINDS = new Map<unknown, 'elicitation' | 'sampling' | 'roots'>([
  ['elicitation/create', 'elicitation'],
  ['sampling/createMessage', 'sampling'],
  ['roots/list', 'roots'],
]);
const MAY_ASK: ReadonlySet<string> = new Set(['tools/call', 'prompts/get', 'resources/read']);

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

type Send = (request: UpstreamRequest) => Promise<Params>;

/** Sends a request until its result is final, and has its party answer in between. `send` keeps to one connection. */
export async function withRounds(request: UpstreamRequest, send: Send): Promise<Params> {
  const { call, method } = request;
  const passage = call?.parent && passages.get(call.parent);
  if (passage) passage.needs = undefined;
  else if (method === 'tools/call') call?.served?.conversation?.preventReplay();
  const party = request.party?.wantsProgress ? new RisingProgress(request.party) : undefined;
  let added = passage?.brought;
  let pause = PAUSE.first;

  for (let round = 1; ; round++) {
    let needs: Needs;
    let forUrls = false;
    try {
      party?.nextRound();
      const result = await send(party || added ? roundOf(request, party, added) : request);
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
    request.onAbandon = () => stop.abort(failure(request, 'is no longer waited for.'));
    if (request.abandoned) request.onAbandon();
    let answers: Params | undefined;
    if (needs.questions.length > 0) answers = await askAll(needs.questions, request, stop);
    else await sleep(pause, undefined, { signal: stop.signal }).catch(() => undefined);
    stop.signal.throwIfAborted();
    pause = answers ? PAUSE.first : Math.min(2 * pause, PAUSE.most);
    if (forUrls && Object.values(answers!).some((answer) => (answer as Params)['action'] !== 'accept'))
      throw failure(request, 'needs the user to visit a page, and the user did not agree.');
    added = forUrls ? undefined : { inputResponses: answers, requestState: needs.state };
  }
}

/** The request with `added` among its params. It is abandoned when `request` is. */
function roundOf(
  request: UpstreamRequest,
  party: Party | undefined,
  added: Params | undefined,
): UpstreamRequest {
  const params = added ? { ...request.params, ...added } : request.params;
  const round: UpstreamRequest = { ...request, params, party: party ?? request.party, onAbandon: undefined };
  request.onAbandon = () => {
    round.abandoned = true;
    round.onAbandon?.();
  };
  return round;
}

const revisionOf = (call: ClientCall) => REVISIONS.get(call.client?.revision ?? '');

/** A child may have signed its state with a key of its own process, which a retry on another replica would miss. */
function mayBeCarried({ state }: Needs, call: ClientCall): boolean {
  if (!revisionOf(call)?.stateless) return false;
  return state === undefined || (call.backend.command === undefined && state.length <= MAX_CARRIED);
}

function knowsUrlError(call: ClientCall): boolean {
  const revision = revisionOf(call);
  const declared = call.client?.capabilities['elicitation']?.['url'];
  return Boolean(revision?.urlElicitation && !revision.stateless && declared);
}

function needsOf(result: Params, request: UpstreamRequest): Needs {
  const requests = result['inputRequests'] ?? {};
  const state = result['requestState'] ?? undefined;
  if (!MAY_ASK.has(request.method)) throw malformed(request, `${request.method} cannot ask for input`);
  if (!isObject(requests)) throw malformed(request, 'inputRequests must be an object');
  if (state !== undefined && typeof state !== 'string')
    throw malformed(request, 'requestState must be a string');
  const questions = Object.entries(requests).map(([key, each]) => {
    const { method, params } = isObject(each) ? each : ({} as Params);
    if (!KINDS.has(method) || !isObject(params ?? {}))
      throw malformed(request, `${quoted(key)} is no elicitation, sampling or roots request`);
    return { key, method: method as string, params: (params ?? {}) as Params };
  });
  if (questions.length === 0 && state === undefined)
    throw malformed(request, 'input_required needs inputRequests or requestState');
  return { questions: allowed(questions, request), state, meta: result['_meta'] };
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
      throw failure(request, `needs ${kind}, which this server does not relay for it.`);
  }
  return questions;
}

/** An upstream that has ended its request cannot be told of a refusal, so one fails the call. */
async function askAll(
  questions: UpstreamQuestion[],
  request: UpstreamRequest,
  stop: AbortController,
): Promise<Params> {
  const ask = async (question: UpstreamQuestion, at: number): Promise<[string, Params]> => {
    try {
      return [question.key ?? String(at), await request.party!.ask(question, stop.signal)];
    } catch (error) {
      stop.abort(error);
      if (!(error instanceof RpcError)) throw error;
      const reason =
        error instanceof McpError ? `The client refused: ${quoted(error.message)}` : error.message;
      throw failure(request, `got no answer to ${question.method}. ${reason}`, error.code);
    }
  };
  return Object.fromEntries(await Promise.all(questions.map(ask)));
}

function failure({ call }: UpstreamRequest, problem: string, code: number = Code.Validation): RpcError {
  return frameworkError(code, `${call?.backend.name ?? 'The upstream'} ${problem}`);
}

function malformed(request: UpstreamRequest, problem: string): RpcError {
  return failure(request, `sent a malformed reply: ${problem}.`, Code.ClientDecode);
}

/** A party whose progress goes on rising when an upstream counts anew in each round. */
class RisingProgress implements Party {
  #last: number | undefined;
  /** Undefined until the round's first report. */
  #offset: number | undefined;

  constructor(private readonly party: Party) {}

  get identity(): Party['identity'] {
    return this.party.identity;
  }
  get capabilities(): Party['capabilities'] {
    return this.party.capabilities;
  }
  get logLevel(): Party['logLevel'] {
    return this.party.logLevel;
  }
  readonly wantsProgress = true;
  readonly log: Party['log'] = (...notice) => this.party.log(...notice);
  readonly ask: Party['ask'] = (...question) => this.party.ask(...question);
  readonly completionOf: Party['completionOf'] = (id) => this.party.completionOf(id);

  nextRound(): void {
    this.#offset = undefined;
  }

  progress(progress: number, total?: number, message?: string): void {
    const last = this.#last;
    const offset = (this.#offset ??= last === undefined || progress > last ? 0 : last);
    this.#last = Math.max(progress + offset, last ?? -Infinity);
    this.party.progress(progress + offset, total === undefined ? undefined : total + offset, message);
  }
}

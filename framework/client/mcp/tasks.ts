// A tool that its upstream runs as a task, made to look like a plain call.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Tool } from '@modelcontextprotocol/server';
import type { Context } from '../../call/context.ts';
import { isObject } from '../../codec/json.ts';
import { isPersonal } from '../../config/credential-values.ts';
import { callerGone, Code, RpcError } from '../../errors/rpc-error.ts';
import { within } from '../../runtime/timers.ts';
import { member } from '../../schema/references.ts';
import { quoted } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { TASKS_EXTENSION } from '../../transport/mcp/revisions.ts';
import { Limit } from '../limit.ts';
import { abandon, type UpstreamRequest } from './connection.ts';
import { askOne, failure, malformed, questionsIn, roundOf, type Send } from './rounds.ts';
import { UpstreamError } from './upstream.ts';

const POLL = { least: 50, usual: 1000, most: 60_000 };
/** Between attempts at a request that has failed. */
const PAUSE = { first: 100, most: 2000 };
/** Over the life of one task. */
const MAX_ASKED = 1000;
const MISSING_CAPABILITY = -32021;
/** Codes of failures that another attempt would meet again: JSON-RPC's, and those of calls. */
const LASTING = new Set([MISSING_CAPABILITY, -32601, -32602, 401, 403, Code.ClientEncode, Code.ClientDecode]);

/** Tools that have refused to run inline. A changed list has new objects. */
const insisting = new WeakSet<Tool>();

/**
 * Sends one round. A task costs the delay of a poll, so it is asked for only if the tool needs one, or the served call is
 * one too. A 2025 task is waited for by its connection, where its questions arrive.
 */
export function withTask(request: UpstreamRequest, send: Send): Promise<Params> {
  const { method, tool, call } = request;
  if (method !== 'tools/call') return send(request);
  const isRequired =
    tool !== undefined && (tool.execution?.taskSupport === 'required' || insisting.has(tool));
  // A caller's own token may expire between polls, and an open request outlasts it.
  const isPreferred = call?.served?.conversation?.isTask && !isPersonal(call.backend.credentials);
  if (isRequired || isPreferred) return asTask(request, send);
  return send(request).catch((error: unknown) => {
    const needs = error instanceof UpstreamError && error.jsonRpcCode === MISSING_CAPABILITY && error.data;
    if (!['requiredCapabilities', 'extensions', TASKS_EXTENSION].reduce(member, needs)) throw error;
    if (tool) insisting.add(tool);
    return asTask(request, send);
  });
}

async function asTask(request: UpstreamRequest, send: Send): Promise<Params> {
  const result = await send(Object.assign(roundOf(request, {}), { asTask: true }));
  if (result['resultType'] !== 'task') return result;
  const { taskId } = result;
  if (typeof taskId !== 'string') throw malformed(request, 'a task needs a taskId');
  return new PolledTask(request, send, taskId).resultFrom(result);
}

/**
 * Repeats a request about a running task through an outage of up to `connect_timeout`, unless it `isOver`. One that
 * `staysOpen` may be cut any number of times, as by a proxy's idle timeout.
 */
export async function persist(
  request: UpstreamRequest,
  attempt: () => Promise<Params>,
  isOver: (error: unknown) => boolean,
  { signal, staysOpen }: { signal?: AbortSignal; staysOpen?: true },
): Promise<Params> {
  const patience = request.call!.backend.mcp!.connect_timeout;
  let until: number | undefined;
  for (let pause = PAUSE.first; ; pause = Math.min(2 * pause, PAUSE.most)) {
    const began = performance.now();
    try {
      return await attempt();
    } catch (error) {
      if (isOver(error) || !(error instanceof RpcError)) throw error;
      const now = performance.now();
      if (until === undefined || (staysOpen && now - began > Math.min(patience / 4, PAUSE.most)))
        [until, pause] = [now + patience, PAUSE.first];
      const code = error instanceof UpstreamError ? error.jsonRpcCode : error.code;
      if (now >= until || LASTING.has(code)) throw lostTrack(request, error);
      await sleep(Math.min(Math.max(pause, error.retryAfter ?? 0), until - now), undefined, { signal });
    }
  }
}

/** The tool has started, so neither the code nor the text may say that the call can be sent again. */
export function lostTrack(request: UpstreamRequest, { message }: RpcError): RpcError {
  const problem = 'ran the call as a task, which may have taken effect, but its result could not be fetched';
  const cause = message.replace(/(?:, so nothing| Nothing) was sent.*| Retry in .*/s, '');
  return failure(request, `${problem}: ${quoted(cause)}`, Code.ClientNetwork);
}

/** A task of 2026-07-28. It needs no session, so it is followed from one connection to the next. */
class PolledTask {
  readonly #stop = new AbortController();
  /** The questions that the task last showed, by key. Each withdraws its question. */
  readonly #asked = new Map<string, AbortController>();
  #questionsLeft = MAX_ASKED;

  constructor(
    private readonly request: UpstreamRequest,
    private readonly send: Send,
    private readonly taskId: string,
  ) {}

  async resultFrom(handle: Params): Promise<Params> {
    const { request } = this;
    const { signal } = this.#stop;
    request.onAbandon = () => this.#stop.abort(callerGone());
    if (request.abandoned) request.onAbandon();
    let task = handle;
    try {
      // A handle has no result and no questions, whatever its status.
      for (; task === handle || isRunning(task); task = await this.#persist('tasks/get')) {
        signal.throwIfAborted();
        if (typeof task['statusMessage'] === 'string') request.party?.status(task['statusMessage']);
        this.#relayQuestions(task['inputRequests']);
        if (task !== handle || task['status'] === 'working')
          await sleep(intervalOf(task), undefined, { signal });
      }
      // With another status it may still be running.
      if (!hasEnded(task))
        throw malformed(
          request,
          `a task has the status ${quoted(task['status'])}, and no result or error to go with it`,
        );
    } catch (error) {
      const reason: unknown = signal.aborted ? signal.reason : error;
      const cancelling = this.#request('tasks/cancel').catch(() => undefined);
      // The connection is kept until then. A caller who still waits is not held up for long.
      await (request.abandoned ? cancelling : within(PAUSE.most, cancelling));
      throw reason;
    } finally {
      this.#stop.abort();
      for (const question of this.#asked.values()) question.abort();
    }
    return this.#outcomeOf(task);
  }

  /** Polling goes on meanwhile, since the task may withdraw a question, ask another or end. */
  #relayQuestions(requests: unknown): void {
    const open = questionsIn(requests ?? {}, this.request);
    for (const [key, withdrawn] of this.#asked)
      if (!open.some((each) => each.key === key) && this.#asked.delete(key)) withdrawn.abort();
    for (const question of open) {
      const key = question.key!;
      if (this.#asked.has(key)) continue;
      if (this.#questionsLeft-- === 0)
        throw failure(this.request, `asked over ${MAX_ASKED} questions in one task.`);
      const withdrawn = new AbortController();
      this.#asked.set(key, withdrawn);
      askOne(question, this.request, withdrawn.signal)
        .then((answer) => this.#persist('tasks/update', { inputResponses: { [key]: answer } }))
        .catch((error: unknown) => withdrawn.signal.aborted || this.#stop.abort(error));
    }
  }

  #outcomeOf({ status, statusMessage, result, error }: Params): Params {
    if (status === 'completed') return result as Params;
    if (status === 'failed') throw UpstreamError.from(error as Params, this.request.call!.backend.name);
    const note = typeof statusMessage === 'string' ? `: ${quoted(statusMessage)}` : '.';
    throw failure(this.request, `has cancelled the task of this call${note}`, Code.Unknown);
  }

  #persist(method: string, params?: Params): Promise<Params> {
    const { signal } = this.#stop;
    const attempt = (): Promise<Params> => this.#request(method, params, signal);
    return persist(this.request, attempt, () => signal.aborted, { signal });
  }

  #request(method: string, params?: Params, signal?: AbortSignal): Promise<Params> {
    const { call } = this.request;
    const { name, mcp } = call!.backend;
    const request: UpstreamRequest = {
      method,
      params: { ...params, taskId: this.taskId },
      call,
      party: undefined,
      tool: undefined,
      asTask: true,
      abandoned: false,
      onAbandon: undefined,
    };
    return new Limit(name, signal && ({ signal } as Context), mcp!.connect_timeout).race(
      () => this.send(request),
      () => abandon(request),
    );
  }
}

const isRunning = ({ status }: Params): boolean => status === 'working' || status === 'input_required';

const hasEnded = ({ status, result, error }: Params): boolean =>
  status === 'completed' ? isObject(result) : status === 'failed' ? isObject(error) : status === 'cancelled';

const intervalOf = ({ pollIntervalMs: given }: Params): number =>
  typeof given === 'number' ? Math.min(Math.max(given, POLL.least), POLL.most) : POLL.usual;

import { setTimeout as sleep } from 'node:timers/promises';
import type {
  CreateMessageRequestParams,
  CreateMessageResultWithTools,
  Root,
} from '@modelcontextprotocol/server';
import type { RunningCall } from '../call/call.ts';
import type {
  Answer,
  AskOptions,
  ClientInfo,
  ClientLogLevel,
  Conversation,
  FormQuestion,
  UrlQuestion,
} from '../call/context.ts';
import type { CarriedState, Relaying, UpstreamQuestion } from '../call/relaying.ts';
import { isObject } from '../codec/json.ts';
import type { McpConfig } from '../config/schema/mcp.ts';
import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import { encodeError } from '../method/returned.ts';
import type { ServedMethod } from '../method/served-method.ts';
import { every } from '../runtime/timers.ts';
import { completionOf } from './asking/completion.ts';
import { answersOf } from './asking/keys.ts';
import { askLive } from './asking/live.ts';
import type { ParkedCall } from './asking/parking/parked-call.ts';
import { elicitation, roots, sampling, type Question } from './asking/questions.ts';
import { Round } from './asking/round.ts';
import type { Catalog } from './catalog.ts';
import type { Endpoint } from './endpoint.ts';
import { isId, requestText, type Params, type Request } from '../transport/mcp/messages.ts';
import { McpError } from '../transport/mcp/errors.ts';
import { requestedName } from './requested-name.ts';
import { META, type Revision } from '../transport/mcp/revisions.ts';
import { describeClient, LOG_LEVELS, type Session } from './session.ts';

export const OUTSIDE_METHOD =
  'belongs in a running tool, resource or prompt, not in a filter or a completer.';
const INSIDE_EFFECT =
  'A question cannot be asked inside ctx.once. Ask first, and use the answer in the effect.';
const BESIDE_REPLAY =
  'An MCP backend cannot be called while a question is open that will make the method run again. ' +
  "Await the answer first, or set askMode: 'wait'.";
/** Questions that a 2025 upstream asks together arrive one by one. A round waits this long after the latest. */
const GATHER = 20;

/** `progress` and `log` are dropped for a slow reader. `long-lived` opens a stream that stays, and a `change` is sent on one. */
export type SendKind = 'progress' | 'log' | 'long-lived' | 'change';

/** Whether a client that has asked for logs from `wanted` up gets one of `level`. */
export const reaches = (level: ClientLogLevel, wanted: ClientLogLevel | undefined): boolean =>
  wanted !== undefined && LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(wanted);

export const isNotice = (kind: SendKind | undefined): boolean => kind === 'progress' || kind === 'log';

/** The way back to the client for one message. */
export interface Reply {
  /** Sends a message ahead of the response. False if it cannot be sent. */
  send(text: string, kind?: SendKind): boolean;
  /** Says that the request will be refused, so nothing may be sent that would fix the HTTP status. */
  hold?(): void;
  /** Whether the client has much left to read on the channel that this answers on. */
  isBehind?(): boolean;
  /** The bytes of answers that wait for the rest of the batch. */
  unsent?: (() => number) | undefined;
  /** Called once. A notification and a cancelled request have no response. `error` is a JSON-RPC error in it. */
  finish(text: string | undefined, error?: RpcError): void;
}

/** One request or notification while it runs, and its method's way to talk to the client. */
export class Operation implements Conversation {
  /** Holds the questions of a stateless request. */
  round: Round | undefined;
  /** Holds them in its place if the method waits for its answers, from its first question on. */
  parked: ParkedCall | undefined;
  /** For the retry of a parked call, the JSON of the result that came from there. */
  relayed: string | undefined;
  /** Settles the running method early, when it has to wait for the next round. */
  suspend: ((result: unknown) => void) | undefined;
  /** Whether a tool, resource or prompt is running. Nothing else can be run again with an answer. */
  inMethod = false;
  /** What the method's result was when the filters got it. */
  result: unknown;
  finished = false;
  /** Whether its method runs with `askMode: 'wait'`. */
  waits = false;
  lacked: RpcError | undefined;

  /** What a retry names. It has no target if that is a tool from a source. */
  #resumed: string | undefined;
  #client: ClientInfo | undefined;
  #progress = -Infinity;
  #total: number | undefined;
  #stage: string | undefined;

  constructor(
    readonly endpoint: Endpoint,
    readonly call: RunningCall,
    readonly request: Request,
    /** Undefined for a stateless request. */
    readonly session: Session | undefined,
    /** Unique to the connection or session, if there is one. */
    readonly scope: string | undefined,
    public revision: Revision,
    public reply: Reply,
  ) {}

  /** Whether it has left its request, and answers into the record of a task. */
  get isTask(): boolean {
    return false;
  }

  get catalog(): Catalog {
    return this.endpoint.catalogOf(this.call.incoming.generation);
  }

  /** As it was when the request arrived. */
  get config(): McpConfig {
    return this.endpoint.configOf(this.call.incoming.generation);
  }

  get meta(): Request['meta'] {
    return this.request.meta;
  }

  get requestedName(): string | undefined {
    // A filter that goes by it must not miss a tool under the second name that views call it by.
    const { target } = this.call;
    return this.request.method === 'tools/call' && target ? target.name : requestedName(this.request);
  }

  get client(): ClientInfo {
    const { meta } = this.request;
    if (this.session) return this.session.client;
    return (this.#client ??= describeClient(
      this.revision,
      meta?.[META.clientInfo],
      meta?.[META.capabilities],
    ));
  }

  get logLevel(): ClientLogLevel | undefined {
    if (this.session) return this.session.level ?? 'info';
    return this.request.meta?.[META.logLevel] as ClientLogLevel | undefined;
  }

  get wantsProgress(): boolean {
    return isId(this.request.meta?.['progressToken']);
  }

  get brought(): Relaying['brought'] {
    return { carried: this.round?.carried, answers: this.request.params['inputResponses'] ?? undefined };
  }

  /** Runs a tool, resource or prompt, which may stop to ask the client. `shape` is skipped when it does. */
  invoke(method: ServedMethod, args: unknown, shape?: (value: unknown) => unknown): Promise<unknown> {
    const run = (): Promise<unknown> => {
      this.inMethod = true;
      return method.invoke(this.call, args).then(
        (value) => {
          this.inMethod = false;
          try {
            return (this.result = shape ? shape(value) : value);
          } catch (thrown) {
            throw encodeError(thrown);
          }
        },
        (error: unknown) => {
          this.inMethod = false;
          throw error;
        },
      );
    };
    const { endpoint, request } = this;
    endpoint.leakHint.watch(this);
    this.waits = ((method as ServedMethod<'tool'>).definition.askMode ?? this.config.ask_mode) === 'wait';
    if (this.session) return run();
    return new Promise((resolve, reject) => {
      const { requestState, inputResponses } = request.params;
      if (inputResponses !== undefined) answersOf(request.params);
      // A series that began by replay, as before a deploy, goes on that way.
      this.waits &&= (requestState ?? undefined) === undefined;
      if (this.waits) endpoint.mayPark(this.call);
      this.suspend = resolve;
      if (this.waits || (requestState === undefined && inputResponses === undefined))
        return void run().then(resolve, reject);
      this.resumeRound()
        .then((round) => {
          this.round = round;
          return run();
        })
        .then(resolve, reject);
    });
  }

  protected resumeRound(): Promise<Round> {
    return Round.resume(this);
  }

  /** Serves the retry of a parked call, in place of any method. */
  async resume(): Promise<void> {
    this.#resumed = this.requestedName;
    this.relayed = await (await this.endpoint.loadParking()).retry(this);
  }

  progress(progress: number, total?: number, message?: string): void {
    if (!this.parked?.isDetached) return this.#sendProgress(progress, total, message);
    if (this.call.aborted || !Number.isFinite(progress)) return;
    this.parked.notice({
      progress,
      total: Number.isFinite(total) ? total : undefined,
      message: message?.toString(),
    });
  }

  #sendProgress(progress: number, total?: number, message?: string): void {
    const progressToken = this.request.meta?.['progressToken'];
    if (!isId(progressToken) || !Number.isFinite(progress) || progress <= this.#progress) return;
    this.#progress = progress;
    this.#total = total;
    this.#stage = message;
    this.#notice('progress', 'notifications/progress', {
      progressToken,
      progress,
      total: Number.isFinite(total) ? total : undefined,
      message: this.revision.progressMessages ? message?.toString() : undefined,
    });
  }

  /** Repeats the progress at each heartbeat, a little higher, for clients whose own timer starts again on it. */
  keepProgressing(): void {
    if (!this.wantsProgress) return;
    const timer = every(this.config.heartbeat, () => {
      const last = this.#progress;
      const next = last === -Infinity ? 0 : last + Math.max(1e-6, Math.abs(last) * 1e-12);
      this.#sendProgress(next, next <= (this.#total ?? 0) ? this.#total : undefined, this.#stage);
    });
    this.call.onEnd(() => clearInterval(timer));
  }

  wants(level: ClientLogLevel): boolean {
    if (!LOG_LEVELS.includes(level)) {
      this.call.logger.warn(`ctx.notify sent nothing: its level must be one of ${LOG_LEVELS.join(', ')}`, {
        given: level,
      });
      return false;
    }
    if (this.parked?.isDetached) return this.parked.wants(level);
    return reaches(level, this.logLevel);
  }

  notify(level: ClientLogLevel, data: unknown, logger?: string): void {
    if (!this.parked?.isDetached) {
      logger ??= this.call.name ?? this.#resumed;
      this.#notice('log', 'notifications/message', { level, logger, data });
    } else if (!this.call.aborted) this.parked.notice({ level, data, logger });
  }

  elicit<T>(question: FormQuestion<T> | UrlQuestion): Promise<Answer<T>> {
    return this.#ask(() => elicitation(question, this), question) as Promise<Answer<T>>;
  }

  sample(
    request: CreateMessageRequestParams,
    options: AskOptions = {},
  ): Promise<CreateMessageResultWithTools> {
    return this.#ask(() => sampling(request, this), options) as Promise<CreateMessageResultWithTools>;
  }

  roots(options: AskOptions = {}): Promise<Root[]> {
    return this.#ask(() => roots(this), options) as Promise<Root[]>;
  }

  once<T>(key: string, effect: () => T | Promise<T>): Promise<T> {
    if (!this.inMethod) return Promise.reject(new TypeError(`ctx.once ${OUTSIDE_METHOD}`));
    return this.runEffect(key, () => this.endpoint.effectScope.run(this, effect)) as Promise<T>;
  }

  protected runEffect(key: string, effect: () => Promise<unknown>): Promise<unknown> {
    // A method that waits from some point on may have effects from the rounds before that.
    return this.session || (this.waits && !this.round)
      ? effect()
      : (this.round ??= new Round(this)).once(key, effect);
  }

  preventReplay(): void {
    // The result of an effect is kept, so a replay does not come here again.
    if (!this.endpoint.effectScope.isInside(this)) this.#waitFromNowOn();
  }

  async relayQuestion(given: UpstreamQuestion, withdrawn?: AbortSignal): Promise<Params> {
    if (!this.inMethod) throw frameworkError(Code.Validation, `A question ${OUTSIDE_METHOD}`);
    this.#waitFromNowOn();
    const question = import('./asking/relayed-question.ts').then(({ relayedQuestion }) =>
      relayedQuestion(given, this),
    );
    question.catch((error: unknown) => {
      if (error instanceof McpError && error.jsonRpcCode === -32021) this.lacked = error;
    });
    const { key } = given;
    const joinsRound = key === undefined && !this.session && !this.isTask;
    const gathered = joinsRound ? question.then((ready) => sleep(GATHER, ready)) : question;
    return this.put(gathered, key === undefined ? {} : { key }, withdrawn) as Promise<Params>;
  }

  async handOver(
    questions: readonly UpstreamQuestion[],
    carried: CarriedState,
    meta: unknown,
  ): Promise<never> {
    const { relayedQuestion } = await import('./asking/relayed-question.ts');
    if (this.call.aborted) throw this.call.aborted;
    const put = questions.map((given): [string, Question] => [given.key!, relayedQuestion(given, this)]);
    return (this.round ??= new Round(this)).handOver(put, carried, isObject(meta) ? meta : undefined);
  }

  completionOf(elicitationId: string): (() => void) | undefined {
    return completionOf(this, elicitationId);
  }

  #waitFromNowOn(): void {
    if (this.session || this.waits || !this.inMethod || this.isTask) return;
    if (this.round?.isAsking) throw frameworkError(Code.Validation, BESIDE_REPLAY);
    this.waits = true;
    this.endpoint.mayPark(this.call);
  }

  /** What cannot work in 2026-07-28 is refused on every revision, so that an author meets it with any client. */
  #ask(question: () => Promise<Question>, options: AskOptions): Promise<unknown> {
    let answer: Promise<unknown>;
    if (!this.inMethod) answer = Promise.reject(new TypeError(`A question ${OUTSIDE_METHOD}`));
    else if (this.endpoint.effectScope.isInside(this)) answer = Promise.reject(new TypeError(INSIDE_EFFECT));
    else answer = this.put(question(), options);
    // A method may ask several questions and await them one by one, or be cancelled in between.
    answer.catch(() => undefined);
    return answer;
  }

  /** Takes a question to the client, in the way that its revision and `askMode` call for. */
  protected put(question: Promise<Question>, options: AskOptions, withdrawn?: AbortSignal): Promise<unknown> {
    if (this.session) return askLive(this, question, withdrawn);
    if (this.waits) return this.#askParked(question, options, withdrawn);
    return (this.round ??= new Round(this)).ask(question, options);
  }

  async #askParked(
    question: Promise<Question>,
    options: AskOptions,
    withdrawn?: AbortSignal,
  ): Promise<unknown> {
    question.catch(() => undefined);
    const parking = await this.endpoint.loadParking();
    return (this.parked ??= parking.adopt(this)).ask(question, options, withdrawn);
  }

  #notice(kind: SendKind, method: string, params: object): void {
    if (!this.finished && !this.call.aborted) this.reply.send(requestText(method, params), kind);
  }
}

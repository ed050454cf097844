// The caller's side of a request to an upstream.
import { AsyncResource } from 'node:async_hooks';
import type { RunningCall } from '../../call/call.ts';
import type { ClientInfo, ClientLogLevel, Context, Conversation } from '../../call/context.ts';
import type { UpstreamQuestion } from '../../call/relaying.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { McpError } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { servedBy } from '../client-call.ts';

/** Each function runs in the caller's own async context, from wherever it is called, and none throws. */
export interface Party {
  /** Equal for two requests only if they are known to come from one client. */
  readonly identity: string | undefined;
  readonly capabilities: ClientInfo['capabilities'];
  /** The lowest level of logs that the client wants, if any. */
  readonly logLevel: ClientLogLevel | undefined;
  readonly wantsProgress: boolean;
  progress(progress: number, total?: number, message?: string): void;
  /** A task's `statusMessage`, which is passed on as progress when it is new. */
  status(message: string): void;
  /** The upstream is called again, and may count its progress anew. The client's goes on rising. */
  nextRound(): void;
  log(level: ClientLogLevel, data: unknown, logger?: string): void;
  /**
   * Resolves with the client's result. It rejects if the client cannot take it or refuses, and when `withdrawn` aborts.
   * `errorMember` of the rejection is the upstream's answer.
   */
  ask(question: UpstreamQuestion, withdrawn?: AbortSignal): Promise<Params>;
  /** The function that tells the client, even after the call, that a URL elicitation is complete, if it can be told. */
  completionOf(elicitationId: string): (() => void) | undefined;
}

/** Questions of one request that may be open together. */
export const MAX_QUESTIONS = 32;
export const KINDS: ReadonlyMap<unknown, 'elicitation' | 'sampling' | 'roots'> = new Map([
  ['elicitation/create', 'elicitation'],
  ['sampling/createMessage', 'sampling'],
  ['roots/list', 'roots'],
] as const);
const STATUS_STEP = 1 / 1024;
const NONE = Object.freeze({});

/** Undefined outside any call, and for a call that came from no MCP client. */
export function partyOf(ctx: Context | undefined): Party | undefined {
  const call = servedBy(ctx);
  return call?.conversation && new CallParty(call, call.conversation);
}

class CallParty implements Party {
  readonly #context = new AsyncResource('BerthParty');
  #open = 0;
  #progress = -Infinity;
  /** Undefined until the round's first report. */
  #offset: number | undefined;
  #total: number | undefined;
  #message: string | undefined;

  constructor(
    private readonly call: RunningCall,
    private readonly conversation: Conversation,
  ) {}

  get identity(): string | undefined {
    const { scope } = this.conversation;
    return scope && `${this.call.service} ${scope}`;
  }
  get capabilities(): Party['capabilities'] {
    return this.conversation.inMethod ? this.conversation.client!.capabilities : NONE;
  }
  get logLevel(): ClientLogLevel | undefined {
    return this.conversation.logLevel;
  }
  get wantsProgress(): boolean {
    return this.conversation.wantsProgress;
  }

  progress(progress: number, total?: number, message?: string): void {
    const offset = (this.#offset ??= progress > this.#progress ? 0 : this.#progress);
    this.#progress = Math.max(progress + offset, this.#progress);
    this.#total = total === undefined ? undefined : total + offset;
    this.#report(progress + offset, message);
  }

  status(message: string): void {
    if (message === this.#message) return;
    // Progress must rise. A step this small leaves room for the upstream's own figures.
    this.#progress = Math.max(0, this.#progress + STATUS_STEP);
    if (this.#progress > (this.#total ?? Infinity)) this.#total = undefined;
    this.#report(this.#progress, message);
  }

  #report(progress: number, message: string | undefined): void {
    this.#message = message;
    this.#context.runInAsyncScope(() => this.call.progress(progress, this.#total, message));
  }

  nextRound(): void {
    this.#offset = undefined;
  }

  log(level: ClientLogLevel, data: unknown, logger?: string): void {
    this.#context.runInAsyncScope(() => this.call.notifyAs(logger, level, data));
  }

  ask(question: UpstreamQuestion, withdrawn?: AbortSignal): Promise<Params> {
    return this.#context.runInAsyncScope(() => this.#ask(question, withdrawn));
  }

  completionOf(elicitationId: string): (() => void) | undefined {
    return this.conversation.completionOf(elicitationId);
  }

  async #ask(question: UpstreamQuestion, withdrawn: AbortSignal | undefined): Promise<Params> {
    if (this.#open === MAX_QUESTIONS)
      throw frameworkError(Code.Validation, `A call may have ${MAX_QUESTIONS} questions open at most.`);
    this.#open++;
    try {
      const result = await this.conversation.relayQuestion(question, withdrawn);
      if (question.method === 'elicitation/create' && isObject(result['content']))
        this.call.hideMarked(result['content']);
      return result;
    } catch (error) {
      // That code is a server's to send, and the upstream would take it for one about itself.
      const lacks = error instanceof McpError && error.jsonRpcCode === -32021;
      throw lacks ? frameworkError(Code.Validation, error.message) : error;
    } finally {
      this.#open--;
    }
  }
}

import { randomBytes } from 'node:crypto';
import { renewSubject, subjectOf } from '../../../auth/subject.ts';
import type { AskOptions, ClientLogLevel } from '../../../call/context.ts';
import { Code, frameworkError, type RpcError } from '../../../errors/rpc-error.ts';
import { Timer } from '../../../runtime/timers.ts';
import { questionsResult } from '../../answer.ts';
import { invalidParams } from '../../../transport/mcp/errors.ts';
import { resultText, type Params } from '../../../transport/mcp/messages.ts';
import { reaches, type Operation, type Reply } from '../../operation.ts';
import { answerIn, QuestionKeys } from '../keys.ts';
import { callEnded, unanswered, type Question } from '../questions.ts';
import { bindingOf, claimsOf } from '../request-state.ts';
import {
  failure,
  markedIn,
  MAX_COPIES,
  success,
  tooManyCopies,
  type Follower,
  type Notice,
} from './outcome.ts';
import type { Parking } from './parking.ts';

/** Characters of logs that may wait for a retry. Later ones are dropped. */
const MAX_MISSED = 64 * 1024;

interface OpenQuestion {
  question: Question;
  /** When its time is up, on the clock of `performance.now()`. Undefined until it has been put to the client. */
  ends: number | undefined;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/** From one `input_required` to the next response, which every copy of the retry gets. */
interface Round {
  readonly id: string;
  readonly followers: Set<Follower>;
  /** Set until the first retry comes. */
  timer: Timer | undefined;
}

/**
 * A call whose method waits at its questions in 2026-07-28. The request that began it is answered with the first of
 * them, and from then on it speaks through the client's retries.
 */
export class ParkedCall {
  /** Set once its client can no longer get its result, which a transaction must then not commit. */
  withdrawn: RpcError | undefined;

  readonly #open = new Map<string, OpenQuestion>();
  readonly #keys = new QuestionKeys();
  /** The way back for the request that began the call, until that has been answered. */
  #first: Reply | undefined;
  #round: Round | undefined;
  /** The `inputResponses` of the latest request. */
  #given: unknown;
  #binding: string | undefined;
  /** The logs and the latest progress from while no retry was there to get them. */
  readonly #missed: Notice[] = [];
  #missedSize = 0;
  #missedProgress: Notice | undefined;
  /** Questions being prepared, read or put. The next round waits for them. */
  #busy = 0;
  /** Why the client can be asked no more. */
  #closed: RpcError | undefined;
  /** Has the answers read in the call's own async context, since a validator is the user's code. */
  #resume: ((answers: Params) => void) | undefined;

  constructor(
    private readonly parking: Parking,
    readonly operation: Operation,
  ) {
    const { call, endpoint, request, reply } = operation;
    this.#first = reply;
    this.#given = request.params['inputResponses'];
    this.#closed = call.aborted ?? (call.ended ? callEnded() : endpoint.questions.refusal);
    if (this.#closed) return;
    call.signal.addEventListener('abort', () => this.#close(call.aborted!));
    const forget = endpoint.questions.add((reason) => this.withdraw(reason));
    call.onEnd(() => {
      forget();
      this.#close(callEnded());
    });
  }

  /** Whether the request that began the call has been answered, so that notices belong to retries. */
  get isDetached(): boolean {
    return this.#first === undefined;
  }

  async ask(pending: Promise<Question>, options: AskOptions, withdrawn?: AbortSignal): Promise<unknown> {
    const { answer } = await this.#whileBusy(async () => {
      const question = await pending;
      // An upstream may put a question again under its key.
      const own = question.isRelayed && !this.#open.has(options.key!) ? options.key : undefined;
      const key = own ?? this.#keys.name(question, options, this.#open).key;
      const early = options.plain ? answerIn(this.#given, key) : undefined;
      const reading = early && (await question.read(structuredClone(early)));
      if (reading && reading.problem === undefined) return { answer: reading.value };
      if (this.#closed) throw this.#closed;
      withdrawn?.throwIfAborted();
      const waiting = new Promise((resolve, reject) => {
        const open: OpenQuestion = { question, ends: undefined, resolve, reject };
        this.#open.set(key, open);
        // A client that has the question still sends its retry, which gets whatever has followed.
        withdrawn?.addEventListener('abort', () => {
          if (this.#open.get(key) === open) this.#open.delete(key);
          reject(withdrawn.reason);
        });
      });
      return { answer: waiting };
    });
    return answer;
  }

  /** Takes a retry of the current round. The answers of the first one count. */
  join(answers: Params, follower: Follower): void {
    const round = this.#round!;
    if (round.followers.size >= MAX_COPIES) return follower.settle(failure(tooManyCopies()));
    round.followers.add(follower);
    for (const notice of [...this.#missed.splice(0), this.#missedProgress]) if (notice) this.notice(notice);
    this.#missedSize = 0;
    this.#missedProgress = undefined;
    if (round.timer === undefined) return;
    this.#given = answers;
    renewSubject(this.operation.call.incoming, follower.subject);
    this.#stopWaiting(round, answers);
  }

  /** A retry has gone before its outcome came. */
  leave(follower: Follower, cancelled: boolean): void {
    const { followers } = this.#round!;
    if (followers.delete(follower) && cancelled && followers.size === 0)
      this.operation.call.abort(frameworkError(Code.Cancelled, 'The client cancelled the call.'));
  }

  /** Makes its questions throw, now and later. The method goes on, so that it can clean up. */
  withdraw(reason: RpcError): void {
    this.#close(reason);
    if (this.#round?.timer === undefined || this.operation.call.committing) return;
    this.withdrawn = reason;
    this.#settle(
      failure(invalidParams(`The question was withdrawn, so this answer was not used. ${reason.message}`)),
    );
  }

  wants(level: ClientLogLevel): boolean {
    const followers = this.#round?.followers;
    if (!followers?.size) return reaches(level, this.operation.logLevel);
    return [...followers].some((follower) => reaches(level, follower.level));
  }

  notice(notice: Notice): void {
    const followers = this.#round?.followers;
    if (!followers?.size) {
      if ('progress' in notice) this.#missedProgress = notice;
      else if ((this.#missedSize += JSON.stringify(notice).length) <= MAX_MISSED) this.#missed.push(notice);
      return;
    }
    for (const follower of followers) {
      if ('level' in notice ? !reaches(notice.level, follower.level) : !follower.progress) continue;
      notice.marked ??= markedIn(this.operation.call, () => JSON.stringify(notice));
      follower.notice(notice);
    }
  }

  async #whileBusy<T>(work: () => Promise<T>): Promise<T> {
    this.#busy++;
    try {
      return await work();
    } finally {
      this.#busy--;
      // Waiting a turn lets questions that are awaited together join one round.
      if (this.#open.size > 0) setImmediate(() => this.#putIfQuiet());
    }
  }

  get #mayPut(): boolean {
    const { inMethod, finished } = this.operation;
    return this.#open.size > 0 && this.#round?.timer === undefined && inMethod && !finished;
  }

  #putIfQuiet(): void {
    if (this.#busy > 0 || !this.#mayPut) return;
    this.#whileBusy(() => this.#put()).catch((error: unknown) => this.#rejectOpen(error));
  }

  /** Ends the current response with the open questions, and reads the answers when they come. */
  async #put(): Promise<void> {
    const { operation, parking } = this;
    const { config, call, request } = operation;
    const id = randomBytes(16).toString('base64url');
    const sourced = operation.catalog.toolSources?.found(request)?.tool;
    const state = await parking.stateFor(
      {
        round: id,
        request: (this.#binding ??= bindingOf(operation)),
        claims: claimsOf(call.caller),
        redact: sourced && (sourced.definition.redact ?? []),
        key: subjectOf(call.caller) && parking.relay.seal.key,
      },
      config,
    );
    if (!this.#mayPut) return;

    const put = [...this.#open];
    const requests = put.map(([key, { question }]) => [
      key,
      { method: question.method, params: question.params },
    ]);
    const result = questionsResult(operation, {
      inputRequests: Object.fromEntries(requests),
      requestState: state,
    });
    const first = this.#first;
    if (first) {
      this.#first = undefined;
      operation.reply = { send: () => false, finish: (text, error) => this.#finish(text, error) };
      first.finish(resultText(request.id!, result));
    } else this.#settle(success(result, call));

    const limit = config.ask_timeout;
    const now = performance.now();
    // A question that is put again keeps its time, or answers that do not fit could hold the call for ever.
    const ends = put.reduce((least, [, open]) => Math.min(least, (open.ends ??= now + limit)), Infinity);
    const timer = new Timer(ends - now, () => this.withdraw(unanswered(limit)));
    this.#round = { id, followers: new Set(), timer };
    const retried = new Promise<Params>((resolve) => {
      this.#resume = resolve;
      parking.park(id, this);
    });
    const answers = await call.pauseDeadline(retried);
    await Promise.all(put.map(([key, open]) => this.#read(key, open, answers)));
  }

  /** A question whose answer is missing or does not fit stays open. */
  async #read(key: string, open: OpenQuestion, answers: Params): Promise<void> {
    if (this.#open.get(key) !== open) return;
    const given = answerIn(answers, key);
    try {
      const { question } = open;
      // A copy would forget which strings were wide numbers.
      const reading = given && (await question.read(question.isRelayed ? given : structuredClone(given)));
      if (reading === undefined || reading.problem !== undefined) return;
      open.resolve(reading.value);
    } catch (error) {
      open.reject(error);
    }
    this.#open.delete(key);
  }

  /** `text` is a response to the request that began the call. */
  #finish(text: string | undefined, error: RpcError | undefined): void {
    const { call, request } = this.operation;
    if (this.#round === undefined) return;
    if (error) return this.#settle(failure(error, call));
    if (text === undefined) return this.#settle(failure(invalidParams('The call was cancelled.')));
    this.#settle(success(text.slice(resultText(request.id!, '').length - 1, -1), call));
  }

  #settle(outcome: string): void {
    const round = this.#round!;
    this.#round = undefined;
    this.#stopWaiting(round);
    this.parking.settled(round.id, outcome, this.operation.config);
    for (const follower of round.followers) follower.settle(outcome);
  }

  #stopWaiting(round: Round, answers: Params = {}): void {
    round.timer?.cancel();
    round.timer = undefined;
    this.parking.unpark(this);
    this.#resume!(answers);
  }

  #close(reason: RpcError): void {
    this.#rejectOpen((this.#closed ??= reason));
  }

  #rejectOpen(error: unknown): void {
    for (const open of this.#open.values()) open.reject(error);
    this.#open.clear();
  }
}

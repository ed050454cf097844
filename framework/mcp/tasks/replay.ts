// A task's questions and effects: each is taken from the journal if an earlier run has left it there.
import { randomUUID } from 'node:crypto';
import type { AskOptions } from '../../call/context.ts';
import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';
import { Timer } from '../../runtime/timers.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { Effects, recordOf, valueOf } from '../asking/effects.ts';
import { answerIn, QuestionKeys } from '../asking/keys.ts';
import { markedIn } from '../asking/parking/outcome.ts';
import { refused, unanswered, type Question } from '../asking/questions.ts';
import type { RequestState } from '../asking/request-state.ts';
import type { Operation } from '../operation.ts';
import type { Journal, Lease, OpenQuestion } from './task.ts';

/** Answers to one question that do not fit. Each stays in the record. */
const MAX_TRIES = 10;

// The journal's effects also hold what the answers alone do not say of a question.
const effectKey = (key: string): string => `once:${key}`;
const digestKey = (key: string): string => `put:${key}`;
const failureKey = (key: string): string => `failed:${key}`;

const jsonOf = (key: string, value: unknown): string => recordOf(key, value)['result']!;
const failureJson = ({ code, message }: RpcError): string => JSON.stringify({ code, message });

export class Replay {
  /** Resolves when each effect that the method has asked for has begun, or cannot. */
  effectsBegun: Promise<void> = Promise.resolve();

  readonly #keys = new QuestionKeys();
  /** Effects that began before the call was a task, and have not ended. */
  readonly #running = new Map<string, Promise<string>>();
  /** The questions that were open when this run began, and that it has not come to. */
  #leftOpen = new Map<string, OpenQuestion>();

  constructor(
    private readonly operation: Operation,
    readonly mayRestart: boolean,
    /** Says why a question is put again. With no text, takes that back. */
    private readonly remark: (text?: string) => void,
    private readonly journal: Journal = { answers: new Map(), effects: new Map() },
  ) {}

  /** Before the call is a task: has `put` ask the question, and notes how it ends. */
  async noteQuestion(
    pending: Promise<Question>,
    options: AskOptions,
    put: (question: Promise<Question>) => Promise<unknown>,
  ): Promise<unknown> {
    const { answers, effects } = this.journal;
    let own: string | undefined;
    const noted = pending.then((question): Question => {
      const { key, digest } = this.#name(question, options);
      effects.set(digestKey(key), JSON.stringify(digest));
      // An upstream's question also fails when the upstream withdraws it.
      if (!question.isRelayed) own = key;
      const read: Question['read'] = async (result) => {
        const given = question.isRelayed ? result : structuredClone(result);
        const reading = await question.read(result);
        if (reading.problem === undefined) answers.set(key, given);
        return reading;
      };
      return { ...question, read };
    });
    try {
      return await put(noted);
    } catch (error) {
      if (own !== undefined && error instanceof RpcError) effects.set(failureKey(own), failureJson(error));
      throw error;
    }
  }

  /** Before the call is a task: puts the result of an effect in the journal. */
  async noteEffect(key: string, running: Promise<unknown>): Promise<unknown> {
    if (!this.mayRestart) return running;
    const json = running.then((value) => jsonOf(key, value));
    this.#running.set(key, json);
    try {
      this.journal.effects.set(effectKey(key), await json);
      return await running;
    } finally {
      this.#running.delete(key);
    }
  }

  /** Takes over what earlier rounds have left, which the method may come to only once it is a task. */
  async noteRounds({ id, ends, questions, effects: done }: RequestState): Promise<void> {
    const { answers, effects } = this.journal;
    for (const [key, { digest, answer }] of Object.entries(questions)) {
      if (!answer || effects.has(digestKey(key))) continue;
      answers.set(key, answer as Params);
      effects.set(digestKey(key), JSON.stringify(digest));
    }
    const series = new Effects(this.operation, id, ends);
    for (const key of done)
      if (!effects.has(effectKey(key))) effects.set(effectKey(key), jsonOf(key, await series.recall(key)));
  }

  /** The journal for a new record. `keepUnder` must follow, for the effects that it lacks. */
  snapshot(): { journal: Journal; keepUnder(lease: Lease): void } {
    const { answers, effects } = this.journal;
    const running = [...this.#running];
    return {
      journal: { answers: new Map(answers), effects: new Map(effects) },
      keepUnder(lease) {
        for (const [key, json] of running) lease.effect(effectKey(key), () => json).catch(() => undefined);
      },
    };
  }

  /** A question that an earlier run has left open stays for as long as a new one would, in case this run comes to it. */
  resume(lease: Lease): void {
    this.#leftOpen = new Map(Object.entries(lease.task.questions));
    const timer = new Timer(this.operation.config.ask_timeout, () => this.#withdrawLeftOpen(lease));
    this.operation.call.onEnd(() => timer.cancel());
  }

  async once(lease: Lease, key: string, effect: () => Promise<unknown>): Promise<unknown> {
    const { operation, effectsBegun } = this;
    const { effects } = this.journal;
    let json = effects.get(effectKey(key));
    if (json !== undefined) return valueOf(json);
    if (!this.mayRestart) return effect();
    if (effects.delete(effectKey(key)))
      operation.call.logger.warn('an effect of once() was cut off with its replica, and runs again', { key });
    let began!: () => void;
    this.effectsBegun = new Promise<void>((resolve) => (began = resolve)).then(() => effectsBegun);
    try {
      await lease.effect(effectKey(key), async () => (began(), (json = jsonOf(key, await effect()))));
    } catch (error) {
      began();
      // One that has outlasted its task need not be stored.
      if (json === undefined || !operation.finished || operation.call.aborted) throw error;
    }
    return valueOf(json!);
  }

  async ask(
    lease: Lease,
    question: Question,
    options: AskOptions,
    withdrawn?: AbortSignal,
  ): Promise<unknown> {
    const { call, config, request } = this.operation;
    const { answers, effects } = this.journal;
    const { key: first, digest } = this.#name(question, options);
    // A restart would not have an answer that came unasked.
    const early = options.plain && !this.mayRestart && answerIn(request.params['inputResponses'], first);
    const unasked = early && (await question.read(structuredClone(early)));
    if (unasked && unasked.problem === undefined) return unasked.value;
    if (call.aborted) throw call.aborted;
    withdrawn?.throwIfAborted();

    const stop = new AbortController();
    const lapsed = unanswered(config.ask_timeout);
    const timer = new Timer(config.ask_timeout, () => stop.abort(lapsed));
    const onAbort = (): void => stop.abort(call.aborted ?? withdrawn!.reason);
    const stopListening = call.onAbort(onAbort);
    withdrawn?.addEventListener('abort', onAbort);
    const { method, params } = question;
    const open = { method, params, marked: markedIn(call, () => JSON.stringify(params)) };
    let [key, tries] = [first, 1];
    try {
      for (let next = 2; ; key = `${first}~${next++}`) {
        if (!(await this.#claim(lease, key, digest, options))) continue;
        const failure = effects.get(failureKey(key));
        if (failure !== undefined) {
          const { code, message } = JSON.parse(failure) as RpcError;
          throw frameworkError(code, message);
        }
        // A question that no earlier run has put shows that this one goes another way. Those awaited with it get a turn.
        if (!this.#leftOpen.delete(key) && !answers.has(key))
          setImmediate(() => this.#withdrawLeftOpen(lease));
        const given = answers.get(key) ?? (await call.pauseDeadline(lease.ask(key, open, stop.signal)));
        // A 2025 client may answer with an error.
        if (Object.keys(given).join() === 'error') throw refused(question, given['error']);
        // A copy would forget which strings were wide numbers.
        const reading = await question.read(question.isRelayed ? given : structuredClone(given));
        if (reading.problem === undefined) return reading.value;
        const problem = `The client's answer to ${method} is not valid: ${reading.problem}`;
        if (tries++ === MAX_TRIES) throw frameworkError(Code.Validation, problem);
        this.remark(problem);
      }
    } catch (error) {
      // The method may go on without the answer, and its next run must go the same way.
      if (this.mayRestart && stop.signal.reason === lapsed)
        await lease.effect(failureKey(key), async () => failureJson(lapsed));
      throw stop.signal.reason ?? error;
    } finally {
      if (tries > 1) this.remark();
      timer.cancel();
      stopListening();
      withdrawn?.removeEventListener('abort', onAbort);
    }
  }

  #withdrawLeftOpen(lease: Lease): void {
    for (const [key, question] of this.#leftOpen) {
      const stop = new AbortController();
      lease.ask(key, question, stop.signal).catch(() => undefined);
      stop.abort();
    }
    this.#leftOpen.clear();
  }

  #name(question: Question, options: AskOptions): { key: string; digest: string } {
    const { operation } = this;
    // A restart skips finished effects, so an upstream's question inside one has no place that is the same in each run.
    if (this.mayRestart && operation.endpoint.effectScope.isInside(operation))
      options = { key: `q-${randomUUID()}` };
    // That id is new each time, and the question is the same.
    return this.#keys.name(
      { ...question, params: { ...question.params, elicitationId: undefined } },
      options,
    );
  }

  /** False if an earlier run has put another question under the key. A key that is not the method's own holds the digest. */
  async #claim(lease: Lease, key: string, digest: string, options: AskOptions): Promise<boolean> {
    if (options.key === undefined) return true;
    const own = JSON.stringify(digest);
    const kept = this.journal.effects.get(digestKey(key));
    if (kept === undefined && this.mayRestart) await lease.effect(digestKey(key), async () => own);
    return (kept ?? own) === own;
  }
}
